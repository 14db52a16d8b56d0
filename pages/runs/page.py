"""The page of one run: its phase and progress, alerts, curves, replies, log and spec."""

import math
from collections import defaultdict
from collections.abc import Callable

import pandas as pd
import streamlit as st

from rollboard.backend.analysis.verdicts import (
    headline_pairs,
    power_notes,
    run_verdict,
    verdict_tone,
    worse_scenarios,
)
from rollboard.backend.client.public import Client
from rollboard.backend.config.building import flatten
from rollboard.backend.config.files import to_yaml
from rollboard.backend.config.references import runs_outside_code
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import NotFound
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.choices import recorded_choices
from rollboard.backend.schemas.comparisons import Comparison
from rollboard.backend.schemas.queue_formatting import pluralize
from rollboard.backend.schemas.runs import EpisodeSummary, Phase, Run
from rollboard.pages.compare import cases
from rollboard.pages.components import choices, linked, preflight_report
from rollboard.pages.components.navigation import go_to, link
from rollboard.pages.components.widgets import (
    STATUS_COLOURS,
    alert_notices,
    escape_markdown,
    facts_table,
    lazy_tabs,
    notice,
    policy_cards,
    replay_table,
    title,
)
from rollboard.pages.data.connection import client, fetch_cached, redraw_on_change
from rollboard.pages.episodes import forking
from rollboard.pages.runs import actions, curves, export

_POLL_SECONDS = 0.5
_OUTAGES_SHOWN = 20
_ALERTS_SHOWN = 3
_SOURCES = {"rollboard": "task", "import": "imported from", "attached": "reported by", "script": "script"}


def show() -> None:
    if not (run_id := st.query_params.get("id")):
        raise NotFound("This link names no run.")
    run = fetch_cached(Client.run, run_id)
    is_live = _show_header(run)
    # With Live off, show a snapshot of the run. Otherwise each new step would reset the step widgets.
    if is_live or run.is_finished:
        st.session_state.pop(f"paused-{run.id}", None)
    else:
        run = st.session_state.setdefault(f"paused-{run.id}", run)
    # One container whatever the state, so that the tabs below keep their place and their charts.
    with st.container():
        actions.show_about(run)
        _show_status(run)
        if is_live:
            redraw_on_change(run, lambda: fetch_cached(Client.run, run_id), _POLL_SECONDS)
    _show_tabs(run, is_live)


def _show_tabs(run: Run, is_live: bool) -> None:
    spec = run.own_spec
    has_job = run.provenance.get("source") != "inspector" and run.source in ("rollboard", "script")
    server = spec.server if spec and has_job else None
    is_blank = run.status in ("failed", "lost") and not (run.metric_names or run.held_out_episodes)
    if has_job and is_blank and not run.preflight:
        return lazy_tabs("tab", {"Spec": lambda: _show_spec(run), "Log": lambda: _show_log(run)})
    tabs: dict[str, tuple[object, Callable[[], None]]] = {
        "Episodes": (
            run.kind == "eval" and run.is_finished and run.held_out_episodes,
            lambda: cases.show_every_policy(fetch_cached(Client.compare, (run.id,))),
        ),
        "Curves": (run.kind == "train" or server, lambda: curves.show(run)),
        "By scenario": (spec and spec.runs_grpo, lambda: curves.show_by_scenario(run)),
        "Latest replies": (
            spec.runs_grpo if spec else run.kind == "train" and run.has_training_episodes,
            lambda: _show_replies(run, is_live),
        ),
        "Endpoint": (server, lambda: _show_endpoint(run, server or "")),
        "Preflight": (not server and run.preflight, lambda: _show_preflight(run)),
        "Re-run": (
            run.is_finished and spec and spec.rollouts.mode != "agent",
            lambda: forking.show_rerun_tab(run),
        ),
        "Export": (True, lambda: export.show(run)),
        "Log": (has_job, lambda: _show_log(run)),
        "Spec": (True, lambda: _show_spec(run)),
    }
    return lazy_tabs("tab", {name: draw for name, (applies, draw) in tabs.items() if applies})


def _show_log(run: Run) -> None:
    with st.container(height=480, border=False, autoscroll=True):
        st.code(client().log(run.id) or "Nothing is logged yet.", language=None, wrap_lines=True)


def _show_endpoint(run: Run, server: str) -> None:
    link("endpoint", "Inspect this endpoint", "cable", url=server)
    for outage in run.outages[-_OUTAGES_SHOWN:]:
        notice("warning", f"Outage {outage.number}", formatting.describe_outage(outage))
    _show_preflight(run)


def _show_preflight(run: Run) -> None:
    if run.preflight is None:
        st.caption("This run has no preflight on record.")
    else:
        preflight_report.show(run.preflight)


def _show_header(run: Run) -> bool:
    """Draw the title and the buttons. Return whether the page should follow the run live."""
    details = [
        run.id,
        f"{_SOURCES[run.source]} {run.task}",
        *filter(None, [run.model if run.kind == "train" else "evaluation"]),
        *([f"seed {run.own_spec.seed}"] if run.own_spec else []),
    ]
    if run.attempt > 1 and run.source != "import":
        details.append(f"attempt {run.attempt}")
    if run.seconds is not None:
        elapsed = formatting.duration(run.seconds)
        details.append(f"took {elapsed}" if run.is_finished else f"{elapsed} so far")
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        title(run.name, details)
        if run.source == "import":  # A log does not say how its run ended.
            st.badge("imported", color="gray")
        else:
            st.badge(run.status, color=STATUS_COLOURS[run.status])
        if run.own_spec and run.checkpoints:
            link("playground", "Try it", "forum", run=run.id)
        actions.show_menu(run)
        if run.is_finished:
            actions.resume_button(run)
            if run.held_out_episodes and st.button(
                "Compare policies",
                type="primary" if run.resumes_from is None else "secondary",
                icon=":material/compare_arrows:",
            ):
                go_to("compare", run=run.id)
            return False
        is_live = st.toggle("Live", True, help="Turn off to look at earlier steps' replies. The run goes on.")
        if run.source != "attached" and st.button(
            "Stop", icon=":material/stop:", disabled=run.status == "stopping", key=f"stop-{run.id}"
        ):
            client().stop(run.id)
            st.rerun()
        return is_live


def _show_verdict(run: Run, comparison: Comparison) -> None:
    drops = worse_scenarios(comparison)
    if run.kind == "train" and (verdict := run_verdict(comparison)):
        notice(verdict.tone, verdict.sentence, "\n".join([*drops, verdict.next_step]))
        return
    for pair in headline_pairs(comparison):
        notice(verdict_tone(pair), pair.summary, "\n".join([pair.explanation, *pair.worse_scenarios]))


def _show_status(run: Run) -> None:
    if not run.is_finished:
        if run.own_spec is not None:
            _show_phases(run, run.own_spec)
        _show_progress(run)
    elif run.provenance.get("source") == "inspector":
        for each in client().episodes(run.id, "inspector"):
            link("episode", "Replay the session that was saved here", "replay", id=str(each.id))
    elif run.status == "succeeded":
        if run.held_out_episodes:
            _show_verdict(run, comparison := fetch_cached(Client.compare, (run.id,)))
            policy_cards(comparison)
            for note in power_notes(comparison, headline_pairs(comparison)):
                st.caption(escape_markdown(note))
        if run.provenance.get("trained_chosen_by") == "validation":
            step = int(str(run.provenance["trained_step"]))
            st.caption(
                f"On held-out cases. Trained is step {step} of {run.step}, "
                "which did best on the validation split among the checks after step 0."
                + " Training stopped early, because validation was solved or no longer improved."
                * ("stopped_early_at" in run.provenance)
            )
        elif run.provenance.get("trained_chosen_by") == "warm start":
            st.caption("On held-out cases. Trained is the warm start alone: this run took no GRPO step.")
    elif run.status == "stopped" and not run.attempt and run.source != "attached":
        notice("neutral", "This run was cancelled before it began")
    elif run.status == "stopped":
        saved = ", ".join(f"{run.id}:{checkpoint.name}" for checkpoint in run.checkpoints)
        lines = [run.error, saved and f"Checkpoints to evaluate or start from: {saved}"]
        notice("neutral", "This run was stopped", "\n".join(filter(None, lines)))
    else:
        notice("bad", "This run failed" if run.status == "failed" else "This run was lost", run.error or "")
        if run.source in ("rollboard", "script"):
            link("launch", "Change the settings, and start a new run", "tune", clone=run.id)
    _show_alerts(run)
    choices.show(recorded_choices(run.provenance), is_open=False)


def _show_alerts(run: Run) -> None:
    """Draw the run's alerts and notes. The preflight's are cut to a sentence, to keep the curves in view."""
    found = {each.code for each in run.preflight.findings} if run.preflight else set()
    if brief := [
        f"{each.message.partition('. ')[0].rstrip('.')}." for each in run.alerts if each.code in found
    ]:
        tab = "Endpoint" if run.preflight and run.preflight.has_server else "Preflight"
        notice("warning", f"The preflight has warnings. The {tab} tab says what to do", "\n".join(brief))
    own = [each for each in run.alerts if each.code not in found]
    if read := [each.message for each in run.notes if each.code == "import"]:
        notice("neutral", "How the file was read", "\n".join(read))
    notes = [each for each in run.notes if each.code != "import"]
    alert_notices(run.id, own[:_ALERTS_SHOWN])
    if len(own) > _ALERTS_SHOWN or notes:
        counts = {"more warning": len(own[_ALERTS_SHOWN:]), "note": len(notes)}
        label = " and ".join(pluralize(count, noun) for noun, count in counts.items() if count)
        codes = ", ".join(formatting.code_title(each.code) for each in (*own[_ALERTS_SHOWN:], *notes))
        with st.expander(escape_markdown(f"{label}: {codes}"), type="compact"):
            alert_notices(run.id, own[_ALERTS_SHOWN:])
            alert_notices(run.id, notes, "neutral")


def _show_phases(run: Run, spec: RunSpec) -> None:
    phases: list[Phase] = ["evaluating"]
    if run.kind == "train":
        warm: list[Phase] = [] if spec.warm_start.source == "none" else ["warm start"]
        grpo: list[Phase] = ["training"] if spec.runs_grpo else []
        phases = ["downloading", *warm, *grpo, "evaluating"]
    if spec.uses_stored_states:
        phases = ["collecting states", *phases]
    if spec.server:
        phases = ["checking", *phases]
    if spec.dataset.source or runs_outside_code(run.task):
        phases = ["reading the task", *phases]
    now = phases.index(run.progress.phase) if run.progress and run.progress.phase in phases else -1
    chips = [
        f"<span>✓ {phase.capitalize()}</span>"
        if index < now
        else f'<span class="{"rb-now" if index == now else "rb-ahead"}">{phase.capitalize()}</span>'
        for index, phase in enumerate(phases)
    ]
    st.html(f'<div class="rb-phases">{"".join(chips)}</div>')


def _show_progress(run: Run) -> None:
    progress = run.progress
    st.progress(formatting.share_done(progress))
    if run.status == "stopping":
        detail = " A training step in progress is finished and saved first." if run.own_spec else ""
        st.text(f"Stopping.{detail}")
    elif run.status == "paused" and run.outages:
        heading = "Paused: the run continues by itself when the server is back"
        notice("warning", heading, formatting.describe_outage(run.outages[-1]))
    elif progress is None:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.text("Waiting for a free slot." if run.status == "queued" else "Starting the job.")
            link("queue", "See the queue", "list")
        if problem := client().queue().problem:
            notice("warning", "The queue is held up", problem)
    else:
        st.text(" · ".join(filter(None, [progress.detail, formatting.time_left(progress)])))


def _show_replies(run: Run, is_live: bool) -> None:
    if not run.step:
        st.caption("Replies appear with the first training step.")
        return
    newest = run.step if run.own_spec else fetch_cached(_newest_step_with_replies, run.id)
    step = newest if is_live else _select_step(max(run.step, newest), newest)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(
            f"Step {step}. A reply that beats its group has a positive advantage. Click a row to replay it."
        )
        link("groups", "Browse and search the groups", "view_column", run=run.id, step=str(step))
    identical = defaultdict(list)
    for each in sorted(fetch_cached(Client.episodes, run.id, "train", step), key=_best_of_group_first):
        identical[each.group, each.reply, each.outcome, each.reward].append(each)
    frame = pd.DataFrame(
        {
            "Group": episode.group,
            "Asked": episode.question,
            "Reply": episode.reply,
            "Times": 1 + len(repeats),
            "Result": formatting.result_with_icon(episode),
            "Reward": episode.reward,
            **{f"{name} reward": value for name, value in episode.rewards.items()},
            "Advantage": episode.advantage,
        }
        for episode, *repeats in identical.values()
    )
    formats = {"Advantage": st.column_config.NumberColumn(format="%+.2f")}
    ids: list[dict[str | None, int]] = [{None: episode.id} for episode, *_ in identical.values()]
    replay_table("replies", frame, ids, height=560, column_config=formats)


def _select_step(last: int, default: int) -> int:
    return int(st.number_input("Step", 0, last, width=160, **linked.number("step", default, 0, last)))


def _newest_step_with_replies(runner: Client, run_id: str) -> int:
    """Return the last step that has stored replies. Another trainer may save them for only some steps."""
    last = runner.groups(run_id, offset=max(0, runner.groups(run_id, limit=1).total - 1), limit=1)
    return last.groups[0].members[0].step if last.groups else 0


def _best_of_group_first(episode: EpisodeSummary) -> tuple[int, float]:
    return episode.group or 0, math.inf if episode.reward is None else -episode.reward


def _show_spec(run: Run) -> None:
    spec, provenance = st.columns(2)
    with spec:
        st.markdown("**Spec**")
        st.code(to_yaml(run.spec), language="yaml")
    with provenance:
        st.markdown("**Provenance**")
        checkpoints = {f"checkpoint {each.name}": f"step {each.step}" for each in run.checkpoints}
        facts = {name: value for name, value in run.provenance.items() if name != "choices"}
        facts_table({**flatten(facts), **checkpoints})
