"""Policies side by side on the same held-out cases."""

import pandas as pd
import streamlit as st

from rollboard.backend import wording
from rollboard.backend.records import Comparison, EpisodeSummary, Pair
from rollboard.pages import charts
from rollboard.pages.connection import client
from rollboard.pages.navigation import link
from rollboard.pages.widgets import Tone, marked_result, notice, policy_cards, replay_table, title

_VERDICTS: dict[str, tuple[Tone, str]] = {
    "better": ("good", "{b} is better than {a}"),
    "worse": ("bad", "{b} is worse than {a}"),
    "unclear": ("neutral", "Not enough evidence that {b} differs from {a}"),
}
_RESULT_TINTS = {"✓": "#0ca67826", "✗": "#e0313126", "⚠": "#f08c0026"}


def show() -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        title("Compare policies", ["Each plays the same held-out cases, which are kept out of training"])
        run_ids = _choose_runs()
    if not run_ids:
        st.info("Choose a run. Runs appear here once they have evaluated their policies.")
        link("runs", "Go to the runs", "arrow_back")
        return
    comparison = client().compare(run_ids)
    for run in map(client().run, run_ids):
        if run.status != "succeeded":
            notice(
                "warning", f"{run.name} is {run.status}", "Its policies may not have played all the cases."
            )
        for alert in run.alerts:
            notice("warning", run.name, alert.message)
    _headline(comparison)
    policy_cards(comparison)
    success, reward = st.columns(2, border=True)
    with success:
        st.markdown("**Success**", help="The share of scored episodes that reached the task's goal.")
        if any(policy.success_rate is not None for policy in comparison.policies):
            charts.draw(charts.score_bars(comparison.policies, "success_rate"), "success")
        else:
            st.caption("No episode was judged a success or a failure. A URL task needs `definition.success`.")
    with reward:
        st.markdown("**Mean reward**", help="What training optimises. A high reward need not mean success.")
        charts.draw(charts.score_bars(comparison.policies, "mean_reward"), "reward")
    if counts := wording.task_columns(comparison):
        st.markdown("**Counts**", help="The mean over a policy's scored episodes. No part of the reward.")
        st.dataframe(pd.DataFrame.from_dict(counts, orient="index").rename_axis("Policy"))
    _cases(comparison)
    _pairs(comparison.pairs)


def _choose_runs() -> list[str]:
    evaluated = {run.id: run.name for run in client().runs() if run.held_out_episodes}
    linked = {run.id: run.name for run in map(client().run, st.query_params.get_all("run"))}
    names = {**evaluated, **linked}
    chosen = st.multiselect(
        "Runs",
        list(names),
        default=list(linked or evaluated)[: len(linked) or 1],
        format_func=lambda run_id: f"{names[run_id]} ({run_id})",
        key="compared",
        label_visibility="collapsed",
        max_selections=20,
        width=460,
    )
    if chosen != st.query_params.get_all("run"):
        st.query_params["run"] = chosen
    return chosen


def _headline(comparison: Comparison) -> None:
    """Trained against base for one training run; the trained policies for two."""
    trained = [policy.name for policy in comparison.policies if policy.policy == "trained"]
    wanted = set(trained) if len(trained) == 2 else {"base", "trained"}
    pairs = [pair for pair in comparison.pairs if {pair.a, pair.b} == wanted or len(comparison.pairs) == 1]
    for pair in pairs:
        tone, sentence = _VERDICTS[pair.verdict]
        changed = "reward differs"
        if pair.success_delta is not None:
            changed = f"success differs by {wording.success_gain(pair)} and reward"
        size = f"{wording.number(pair.delta, '+')} (95% interval: {wording.interval(pair)})"
        detail = f"Over {wording.cases(pair)} cases, {changed} by {size}."
        if not pair.paired:
            detail += " The server ignores seeds, so each policy played its own draw of cases."
        notice(tone, sentence.format(a=pair.a, b=pair.b), detail if pair.n else "They share no scored case.")


def _cases(comparison: Comparison) -> None:
    names = {(policy.run_id, policy.policy): policy.name for policy in comparison.policies}
    cases: dict[str, dict[str, EpisodeSummary]] = {}
    for run_id in dict.fromkeys(policy.run_id for policy in comparison.policies):
        for episode in client().episodes(run_id):
            if name := names.get((run_id, episode.policy)):
                cases.setdefault(episode.scenario_key, {})[name] = episode
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.subheader("Episodes", anchor=False)
        has_trained = any(policy.policy == "trained" for policy in comparison.policies)
        only_failures = st.toggle(
            f"Only where {'trained' if has_trained else 'the first policy'} failed",
            disabled=all(policy.success_rate is None for policy in comparison.policies),
        )
    st.caption("Click a row to replay it, or a policy's cell to replay that policy's episode.")
    rows = []
    episode_ids: list[dict[str | None, int]] = []
    for played in cases.values():
        main = next(
            (each for each in played.values() if each.policy == "trained"), next(iter(played.values()))
        )
        if only_failures and main.success:
            continue
        # The leading space keeps a policy's column apart from the fixed ones, whatever its name.
        cells = {f" {name}": episode for name, episode in played.items()}
        results = {
            column: f"{marked_result(each)}  {wording.number(each.reward)}" for column, each in cells.items()
        }
        rows.append({"Scenario": main.scenario, "Seed": main.seed, "Asked": main.question, **results})
        episode_ids.append({None: main.id, **{column: episode.id for column, episode in cells.items()}})
    if not rows:
        st.caption("It failed nowhere.")
        return
    frame = pd.DataFrame(rows)
    replay_table("cases", frame.style.map(_tint, subset=list(frame.columns[3:])), episode_ids)


def _tint(cell: object) -> str | None:
    colour = _RESULT_TINTS.get(str(cell)[:1])
    return colour and f"background-color: {colour}"


def _pairs(pairs: list[Pair]) -> None:
    if not pairs:
        return
    st.subheader("Differences", anchor=False)
    st.caption("The verdict is on reward, and allows for the number of pairs in this table.")
    frame = pd.DataFrame(
        {
            "Policy": pair.b,
            "Against": pair.a,
            "Cases": wording.cases(pair),
            "Success (95% interval)": wording.success_gain(pair),
            "Reward": wording.number(pair.delta, "+"),
            "95% interval": wording.interval(pair),
            "Verdict": "not enough evidence" if pair.verdict == "unclear" else pair.verdict,
        }
        for pair in pairs
    )
    st.dataframe(frame, hide_index=True)
