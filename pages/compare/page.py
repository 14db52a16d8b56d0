"""The "Compare policies" page: policies side by side on the same held-out cases."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from rollboard.backend.analysis import tables
from rollboard.backend.analysis.verdicts import (
    headline_pairs,
    other_pairs,
    power_notes,
    verdict_tone,
    worse_scenarios,
)
from rollboard.backend.client.internal import InspectorClient
from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.comparisons import Comparison
from rollboard.backend.schemas.runs import Run
from rollboard.pages.compare import cases
from rollboard.pages.components import charts, heat_map, linked, score_charts
from rollboard.pages.components.navigation import go_to, link
from rollboard.pages.components.spec_form import FIELDS
from rollboard.pages.components.starting import submit_once
from rollboard.pages.components.widgets import (
    alert_notices,
    escape_markdown,
    file_name,
    hashed_key,
    load_runs,
    notice,
    policy_cards,
    policy_choices,
    select_runs,
    start_links,
    title,
)
from rollboard.pages.data.connection import client, fetch_cached, redraw_on_change

_MAX_CARDS = 12
_MAX_DEFAULT_POLICIES = 24  # With more policies, the pairs run into thousands and bury the answer.


def show() -> None:
    header = st.container(horizontal=True, vertical_alignment="center")
    choices = st.container(horizontal=True)
    with choices:
        runs = select_runs([run for run in fetch_cached(Client.runs) if run.held_out_episodes])
    with header:
        title("Compare policies", ["Each plays the same held-out cases, which are kept out of training"])
        # It closes once its run has joined them.
        key = hashed_key("new-comparison", [run.id for run in runs])
        with st.popover("New comparison", icon=":material/add:", type="primary", key=key):
            _show_new_comparison(runs)
    _show_pending(runs)
    if not (run_ids := [run.id for run in runs if run.held_out_episodes or run.status == "succeeded"]):
        if not runs:
            st.info("Choose a run, or start a new comparison. Runs appear once they have evaluated policies.")
            start_links()
        return
    with choices:
        comparison, policies = _select_policies(run_ids)
    with header, st.popover("Export", icon=":material/download:"):
        _show_exports(runs, run_ids, policies, cases.linked_pair(comparison))
    for pair in headline_pairs(comparison):
        notice(verdict_tone(pair), pair.summary, pair.explanation)
    if drops := worse_scenarios(comparison):
        notice(
            "warning", "A scenario got worse" if len(drops) == 1 else "Scenarios got worse", "\n".join(drops)
        )
    if comparison.cautions:
        notice("warning", "Read these figures with care", "\n".join(comparison.cautions))
    _show_overall(comparison)
    _show_pass_at_k(comparison)
    _show_by_scenario(comparison)
    _show_differences(comparison)
    cases.show(comparison)
    if warned := [run for run in runs if run.alerts]:
        st.subheader("Warnings", anchor=False)
    for run in warned:
        st.text(run.name)
        alert_notices(run.id, run.alerts)


def _show_pending(runs: list[Run]) -> None:
    """Say which runs are unfinished or have no results, and keep following the unfinished ones."""
    for run in runs:
        if not run.is_finished:
            progress = run.progress.detail if run.progress else "It has not begun."
            notice(
                "neutral", f"{run.name} is {run.status}", f"{progress}\nIts results appear here as they come."
            )
        elif not run.held_out_episodes:
            notice("bad", f"{run.name} has no held-out episodes: it is {run.status}", run.error or "")
        else:
            continue
        link("run", "Open the run", "monitoring", id=run.id)
    if unfinished := [run for run in runs if not run.is_finished]:
        redraw_on_change(unfinished, lambda: load_runs(run.id for run in unfinished), seconds=2)


def _select_policies(run_ids: list[str]) -> tuple[Comparison, list[str]]:
    """Draw the picker of policies. Return their comparison and the chosen names, where none means all."""
    offered = fetch_cached(InspectorClient.policy_names, tuple(run_ids))
    labels = {policy.name: policy.label for policy in offered}
    default = ["trained"] if len(offered) > _MAX_DEFAULT_POLICIES else []
    wanted = st.query_params.get_all("policy") if "policy" in st.query_params else default
    # A link may name a policy of every run, as "trained" does.
    chosen = [each.name for each in offered if each.name in wanted or each.policy in wanted]
    if chosen and chosen != wanted:
        st.query_params["policy"] = chosen
    st.multiselect(
        "Policies",
        list(labels),
        format_func=labels.__getitem__,
        placeholder=f"All {len(labels)}",
        **linked.choices("policy", list(labels), default),
    )
    return fetch_cached(Client.compare, tuple(run_ids), tuple(chosen)), chosen


def _show_exports(
    runs: list[Run], run_ids: list[str], policies: list[str], pair: tuple[str, str] | None
) -> None:
    runner, names = client(), "-and-".join(each.name for each in runs[:2] if each.id in run_ids)
    report = f"{pair[1]}-against-{pair[0]}.html" if pair else "comparison.html"
    files: dict[str, tuple[str, Callable[[], bytes]]] = {
        "Report (HTML)": (report, partial(runner.report, run_ids, "html", policies, pair=pair)),
        "Figures (CSV)": ("comparison.csv", partial(runner.report, run_ids, "csv", policies)),
        "All episodes (JSONL)": ("episodes.jsonl", lambda: b"".join(map(runner.episodes_as_jsonl, run_ids))),
    }
    for label, (ending, content) in files.items():
        st.download_button(
            label, content, file_name(f"{names[:80]}-{ending}"), on_click="ignore", width="stretch"
        )


def _show_overall(comparison: Comparison) -> None:
    """Show each policy's figures once, in the form that the user picks."""
    views = ["Cards", "Bars", "Table"] if len(comparison.policies) <= _MAX_CARDS else ["Table", "Bars"]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.subheader("Overall", anchor=False)
        options = linked.choice("overall", views)
        view = st.segmented_control("Overall", views, required=True, label_visibility="collapsed", **options)
    if view == "Cards":
        policy_cards(comparison)
    elif view == "Bars":
        _show_bars(comparison)
    else:
        with st.container(key="scores"):
            frame = pd.DataFrame(tables.score_table(comparison))
            st.dataframe(frame, hide_index=True, placeholder=formatting.MISSING)


def _show_bars(comparison: Comparison) -> None:
    success, reward = st.columns(2, border=True)
    with success:
        st.markdown(
            "**Success**, with 95% intervals", help="The share of scored cases that reached the goal."
        )
        if any(policy.success_rate is not None for policy in comparison.policies):
            charts.draw(score_charts.build_overall_bars(comparison.policies, score_charts.SUCCESS), "success")
        else:
            st.caption("No episode was judged a success or a failure. A URL task needs `definition.success`.")
    with reward:
        st.markdown("**Mean reward**", help="What training optimises. A high reward need not mean success.")
        charts.draw(score_charts.build_overall_bars(comparison.policies, score_charts.REWARD), "reward")


def _show_pass_at_k(comparison: Comparison) -> None:
    if not (rows := tables.pass_at_k_table(comparison)):
        return
    st.subheader("pass@k", anchor=False)
    st.caption(
        "The chance that at least one of k samples of a case succeeds, with 95% intervals. "
        "A greedy model is never tested against a sampled one."
    )
    with st.container(key="pass-at-k"):
        st.dataframe(pd.DataFrame(rows), hide_index=True)


def _show_by_scenario(comparison: Comparison) -> None:
    measures = score_charts.available_measures(comparison)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.subheader("By scenario", anchor=False)
        options = linked.choice("measure", list(measures))
        measure = measures[
            st.selectbox("Measure", list(measures), label_visibility="collapsed", width=220, **options)
        ]
        views = ["Heat map", "Bars", "Table"]
        options = linked.choice("view", views)
        view = st.segmented_control("View", views, required=True, label_visibility="collapsed", **options)
    if view == "Table":
        st.dataframe(pd.DataFrame(tables.score_table(comparison, by_scenario=True)), hide_index=True)
    elif view == "Bars":
        charts.draw(score_charts.build_scenario_bars(comparison, measure), "by-scenario")
    else:
        heat_map.show(comparison, measure)


def _show_differences(comparison: Comparison) -> None:
    if not (rows := tables.pair_table(comparison)):
        return
    st.subheader("Differences", anchor=False)
    st.caption(
        "Verdicts allow for the number of pairs in this table; intervals are each pair's own. "
        "Repeats of one case count once. "
        "The detectable gain is in success, with 80% power for that pair alone."
    )
    with st.container(key="pairs"):
        st.dataframe(pd.DataFrame(rows), hide_index=True)
    for note in power_notes(comparison, other_pairs(comparison)):
        st.caption(escape_markdown(note))


def _show_new_comparison(runs: list[Run]) -> None:
    specs = {run.id: spec for run in runs if (spec := run.own_spec)}
    if not specs:
        link("launch", "Choose a task and policies to evaluate", "play_arrow", kind="eval")
        return
    by_id = {run.id: run for run in runs}
    with st.container(width=460):
        template = by_id[
            st.selectbox("On the cases of", list(specs), format_func=lambda each: by_id[each].name)
        ]
        choices = policy_choices(template)
        policies = st.multiselect(
            "Policies to play",
            list(choices),
            format_func=lambda each: choices.get(each, each),
            accept_new_options=True,
            help="Choose, or type a model's name or an OpenAI-compatible server as `http://host:8000/v1#MODEL`.",
            key=f"new-policies-{template.id}",
        )
        own = specs[template.id].evaluation
        with st.container(horizontal=True):
            evaluation = {
                "policies": policies,
                "episodes": st.number_input("Most cases", 1, value=own.episodes, placeholder="All"),
                "samples": st.number_input(
                    "Samples", 1, value=own.samples, help=FIELDS["evaluation.samples"].description
                ),
                "temperature": st.number_input(
                    "Temperature",
                    0.0,
                    value=own.temperature,
                    step=0.1,
                    placeholder="Auto",
                    help=FIELDS["evaluation.temperature"].description,
                ),
            }
        keep_runs = st.checkbox("Show them beside the runs chosen now", True)
        if st.button("Play and compare", type="primary", disabled=not policies, width="stretch"):
            try:
                values = _eval_settings(template, evaluation)
                started = submit_once(values, lambda key: client().submit(values, key=key))
                go_to("compare", run=[*(by_id if keep_runs else ()), started.id])
            except BadInput as error:
                notice("bad", "It cannot start", str(error))
        link("launch", "Or another task, or other settings", "tune", kind="eval", task=template.task)


def _eval_settings(template: Run, chosen: dict[str, Any]) -> dict[str, Any]:
    """Return an evaluation's settings, copied from `template` so that cases, prompts and limits match."""
    values = template.spec.model_dump(mode="json", exclude={"name", "trl"})
    evaluation = {**chosen, "fallback": None, "api_key_variable": None}
    return {**values, "kind": "eval", "evaluation": values["evaluation"] | evaluation}
