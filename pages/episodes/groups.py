"""The group browser: each group's rollouts side by side, with their rewards and advantages."""

import json
import math
from contextlib import suppress
from html import escape
from operator import or_
from typing import Any

import streamlit as st
from pydantic import ValidationError

from rollboard.backend.client.internal import InspectorClient
from rollboard.backend.client.public import Client
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.group_filter import MAX_STEP, EpisodeKind, GroupFilter
from rollboard.backend.schemas.queue_formatting import pluralize
from rollboard.backend.schemas.replay import BriefTurn, Group, Member
from rollboard.backend.schemas.runs import Run
from rollboard.backend.schemas.tokens import MAX_EPISODES
from rollboard.pages.components import linked
from rollboard.pages.components.conversation import format_fields, split_nested
from rollboard.pages.components.navigation import go_to_later, link, render_link
from rollboard.pages.components.widget_values import on_edit
from rollboard.pages.components.widgets import result_tone, title
from rollboard.pages.data.connection import client, fetch_cached

_PER_PAGE = 8
_MAX_MEMBERS = 48
_SPLITS = {"train": "Training", "validation": "Validation", "held_out": "Held out"}
_KINDS: dict[EpisodeKind, str] = {
    "invalid": "Invalid",
    "cut_off": "Cut off",
    "failure": "Failed",
    "success": "Succeeded",
    "unscored": "Unscored",
    "tied": "Tied group",
}


def open_step(run_id: str, metric: str, step: int, **more: Any) -> None:
    """Open the groups behind a clicked point of `metric`. Call it from a chart's callback.

    Does nothing for the warm start, which has no groups, or the held-out curve, which keeps no episodes.
    """
    if run_id and not metric.startswith(("warm_start/", "held_out")):
        split = "validation" if metric.startswith("eval_") else "train"
        go_to_later("groups", run=run_id, **GroupFilter(split=split, step=step, **more).as_query())


def show() -> None:
    if not (run_id := st.query_params.get("run")):
        raise NotFound("This link names no run.")
    run = fetch_cached(Client.run, run_id)
    with st.container(horizontal=True, vertical_alignment="center"):
        title(
            "Groups", [run.name, "Training moves towards replies that beat their group: a positive advantage"]
        )
        link("run", "Run", "monitoring", id=run.id)
    wanted = _select_filter(run, _parse_linked_filter())
    paging = linked.number("page", 1, 1, MAX_STEP)
    page = st.session_state[paging["key"]]
    found = client().groups(run.id, **wanted.as_query(), offset=(page - 1) * _PER_PAGE, limit=_PER_PAGE)
    with st.container(horizontal=True, vertical_alignment="center"):
        all_match = all(member.matches for group in found.groups for member in group.members)
        dimmed = "" if all_match else " Replies that do not match are dimmed."
        together = " One reply must meet all of the ticked kinds." * (len(wanted.only) > 1)
        st.caption(
            (f"{pluralize(found.total, 'group')}.{dimmed}" if found.total else "No group matches.") + together
        )
        if page > (pages := max(1, math.ceil(found.total / _PER_PAGE))):
            st.query_params["page"] = str(pages)
            st.rerun()
        if pages > 1:
            st.pagination(pages, **paging)
    for group in found.groups:
        st.html(_render_group(group, has_models=run.own_spec is not None))


def _parse_linked_filter() -> GroupFilter:
    lists = {name: st.query_params.get_all(name) for name in ("scenario", "only")}
    try:
        return GroupFilter.model_validate({**st.query_params.to_dict(), **lists})
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(
            f"This link's {problem['loc'][0]} is not usable. Take it out of the address."
        ) from None


def _select_filter(run: Run, wanted: GroupFilter) -> GroupFilter:
    """Draw the filter's widgets, which show the URL's filter and change it."""
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            options = _from_page_one(linked.choice("split", list(_SPLITS)))
            st.selectbox("Episodes", list(_SPLITS), format_func=_SPLITS.__getitem__, width=140, **options)
            for name, label, blank in (("step", "Step", "all"), ("last_step", "Up to step", "")):
                options = _from_page_one(linked.number(name, None, 0, MAX_STEP))
                st.number_input(label, 0, MAX_STEP, value=None, placeholder=blank, width=135, **options)
            played = fetch_cached(InspectorClient.scenario_names, run.id, wanted.split)
            scenarios = list(dict.fromkeys([*played, *wanted.scenario]))
            options = _from_page_one(linked.choices("scenario", scenarios))
            st.multiselect("Scenario", scenarios, placeholder="All", max_selections=100, **options)
            options = _from_page_one(linked.text("text"))
            st.text_input("Text", placeholder="In the question or a reply", max_chars=500, **options)
        with st.container(horizontal=True, vertical_alignment="bottom"):
            st.pills(
                "Only replies that are all of",
                list(_KINDS),
                selection_mode="multi",
                format_func=_KINDS.__getitem__,
                width="stretch",
                **_from_page_one(linked.choices("only", list(_KINDS))),
            )
            for name, label in (("min_reward", "Reward from"), ("max_reward", "Reward up to")):
                options = _from_page_one(linked.number(name, None, -math.inf, math.inf, float))
                st.number_input(label, value=None, step=0.25, format="%g", width=135, **options)
    return wanted


def _from_page_one(options: dict[str, Any]) -> dict[str, Any]:
    def write() -> None:
        options["on_change"]()
        st.query_params.pop("page", None)

    return options | {"on_change": on_edit(options["key"], write)}


def _render_group(group: Group, has_models: bool) -> str:
    first, members = group.members[0], group.members[:_MAX_MEMBERS]
    rewards = [each.reward for each in group.members if each.reward is not None for _ in range(each.times)]
    rollouts = sum(each.times for each in group.members)
    size = f"{rollouts} {'try' if rollouts == 1 else 'tries'}"
    facts = [f"Step {first.step}", first.scenario, f"seed {first.seed}", size]
    if first.group is not None and len(rewards) > 1 and len(set(rewards)) == 1:
        teaches = any(abs(turn.advantage or 0) > 1e-9 for each in group.members for turn in each.turns)
        facts.append("tied" if teaches else "tied, so it teaches nothing")
    if len(members) < len(group.members):
        facts.append(f"the best {_MAX_MEMBERS} are shown")
    shown = [str(each.id) for each in members[:MAX_EPISODES]]
    tokens = f" · {render_link('Tokens', 'tokens', episode=shown)}" if has_models else ""
    return (
        f'<section class="rb-group"><div class="rb-muted">{escape(" · ".join(facts))}{tokens}</div>'
        f'<pre class="rb-asked">{escape(first.question)}</pre>'
        f'<div class="rb-members">{"".join(map(_render_member, members))}</div></section>'
    )


def _render_member(member: Member) -> str:
    heading = formatting.result_with_icon(member) + (f" \u00d7{member.times}" if member.times > 1 else "")
    heading = heading if member.policy == "training" else f"{member.policy}: {heading}"
    advantage = ""
    if member.advantage is not None:
        tone = "good" if member.advantage > 1e-9 else "bad" if member.advantage < -1e-9 else "neutral"
        advantage = f'<span class="rb-chip rb-{tone}">advantage {member.advantage:+.2f}</span>'
    earned = member.error or f"Reward {formatting.reward_parts(member)}"
    turns = "".join(
        _render_turn(number, turn, len(member.turns) > 1) for number, turn in enumerate(member.turns, start=1)
    )
    notes = "".join(f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in member.notes.items())
    return (
        f'<article class="rb-member rb-{result_tone(member)} {"" if member.matches else "rb-dim"}">'
        f"<header><b>{escape(heading)}</b>{advantage}</header>"
        f'<div class="rb-muted">{escape(earned[:500])}</div><div class="rb-turns">{turns}</div>'
        f"{f'<dl>{notes}</dl>' if notes else ''}"
        f"{render_link('Replay', 'episode', id=str(member.id))}</article>"
    )


def _describe_action(turn: BriefTurn) -> str | None:
    """Return the action that was sent, unless the reply shows it already."""
    action: Any = turn.action
    if action is not None and len(action) == 1 and isinstance(inner := next(iter(action.values())), str):
        if inner.strip() == turn.reply.strip():
            return None
        action = _to_object(inner) or action
    if action is None or _to_object(turn.reply) in (action, {k: v for k, v in action.items() if k != "type"}):
        return None
    return format_fields(action)


def _to_object(text: str) -> JsonObject | None:
    with suppress(ValueError, RecursionError):
        return found if isinstance(found := json.loads(text), dict) else None
    return None


def _render_turn(number: int, turn: BriefTurn, is_one_of_many: bool) -> str:
    lines = {
        "Played by": turn.player,
        "Cut off": turn.finish_reason == "length" and "at the token limit",
        "Invalid": turn.invalid_reason,
        "Action": _describe_action(turn),
        "Answer": turn.answer and format_fields(or_(*split_nested(turn.answer))),
        "Reward": is_one_of_many and turn.reward is not None and f"{turn.reward:g}",
        "Value": turn.discounted_reward is not None and f"{turn.discounted_reward:.3g}, with what followed",
        "Advantage": is_one_of_many and turn.advantage is not None and f"{turn.advantage:+.2f}",
        "Why": turn.credit_reason,
    }
    facts = "".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in lines.items() if text)
    reply = f'<pre class="rb-reply">{escape(turn.reply)}</pre>'
    if not is_one_of_many:
        return f"{reply}<dl>{facts}</dl>"
    is_open = " open" if turn.invalid_reason or lines["Cut off"] else ""
    return f'<details{is_open}><summary title="Turn {number}">{reply}</summary><dl>{facts}</dl></details>'
