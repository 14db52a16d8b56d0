"""The "Case by case" section: two policies with the worst regressions first, or every policy's result."""

import pandas as pd
import streamlit as st

from rollboard.backend.analysis.tables import change_table
from rollboard.backend.analysis.verdicts import headline_pairs, like_pairs
from rollboard.backend.client.public import Client
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.comparisons import CaseChange, Comparison, Pair, mixes_decoding
from rollboard.backend.schemas.runs import EpisodeSummary
from rollboard.pages.components import linked
from rollboard.pages.components.navigation import go_to
from rollboard.pages.components.widgets import clickable_table, lazy_tabs, replay_table
from rollboard.pages.data.connection import fetch_cached

_RESULT_TINTS = {"✓": "#0ca67826", "✗": "#e0313126", "⚠": "#f08c0026"}
_MAX_ROWS = 1000


def show(comparison: Comparison) -> None:
    st.subheader("Case by case", anchor=False)
    if not like_pairs(comparison):
        show_every_policy(comparison)
        return
    tabs = {
        "Worst regressions first": lambda: _show_regressions(comparison),
        "Every policy": lambda: show_every_policy(comparison),
    }
    lazy_tabs("cases", tabs)


def linked_pair(comparison: Comparison) -> tuple[str, str] | None:
    """Return the two policies whose cases are shown, the one that is compared against first."""
    if not like_pairs(comparison):
        return None
    default, names = _default_pair(comparison), [each.name for each in comparison.policies]
    a, b = linked.picked("a", names, default.a), linked.picked("b", names, default.b)
    return (a, b) if a and b and a != b else None


def _default_pair(comparison: Comparison) -> Pair:
    return (headline_pairs(comparison) or like_pairs(comparison))[-1]


def _show_regressions(comparison: Comparison) -> None:
    labels = {policy.name: policy.label for policy in comparison.policies}
    default, names = _default_pair(comparison), list(labels)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        b, a = (
            st.selectbox(
                label, names, format_func=labels.__getitem__, width=300, **linked.choice(key, names, name)
            )
            for label, key, name in (("Policy", "b", default.b), ("Against", "a", default.a))
        )
        changes = _fetch_changes(comparison, a, b) if a != b else []
        if changes:
            worse = sum(each.is_regression for each in changes)
            st.caption(f"Worse in {worse} of {len(changes)} cases. Click a row to see both episodes.")
    if not changes:
        st.caption("Choose two different policies." if a == b else _explain_no_cases(comparison, a, b))
        return
    changes = changes[:_MAX_ROWS]
    frame = pd.DataFrame(change_table(comparison, Pair(a=a, b=b, n=len(changes)), changes))
    ids = [(each.a.id, each.b.id) for each in changes]
    if cell := clickable_table(
        "regressions", frame.style.map(_result_style, subset=list(frame.columns[3:5])), ids
    ):
        go_to("beside", a=str(ids[cell[0]][0]), b=str(ids[cell[0]][1]))


def _fetch_changes(comparison: Comparison, a: str, b: str) -> list[CaseChange]:
    """Fetch two policies' cases from their own runs alone, since the runner reads every run that is named."""
    policies = {policy.name: policy for policy in comparison.policies}
    first, second = policies[a], policies[b]
    if first.run_id == second.run_id:  # Within one run, a policy's name has no run in it.
        return fetch_cached(Client.compare_cases, (first.run_id,), first.policy, second.policy)
    return fetch_cached(Client.compare_cases, (first.run_id, second.run_id), a, b)


def _explain_no_cases(comparison: Comparison, a: str, b: str) -> str:
    if mixes_decoding(*(each.temperature for each in comparison.policies if each.name in (a, b))):
        return "One is greedy and the other sampled, so they are not compared."
    return "These two have no paired cases."


def show_every_policy(comparison: Comparison) -> None:
    if any(policy.ignores_seeds for policy in comparison.policies):
        st.caption(
            "The server ignores seeds, so the policies in one row may have been asked different things."
        )
    labels = {(policy.run_id, policy.policy): policy.label for policy in comparison.policies}
    cases: dict[str, dict[str, list[EpisodeSummary]]] = {}
    for run_id in dict.fromkeys(policy.run_id for policy in comparison.policies):
        for episode in fetch_cached(Client.episodes, run_id):
            if label := labels.get((run_id, episode.policy)):
                # The leading space keeps a policy's column apart from the fixed ones, whatever its name.
                cases.setdefault(episode.scenario_key, {}).setdefault(f" {label}", []).append(episode)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption("Click a row to replay it, or a policy's cell to replay that policy's episode.")
        has_trained = any(policy.policy == "trained" for policy in comparison.policies)
        only_failures = st.toggle(
            f"Only where {'trained' if has_trained else 'the first policy'} failed",
            disabled=all(policy.success_rate is None for policy in comparison.policies),
            **linked.flag("failures"),
        )
    rows = []
    episode_ids: list[dict[str | None, int]] = []
    for samples in cases.values():
        # Of several samples, a failure is the one worth opening.
        played = {name: min(own, key=lambda each: each.success is not False) for name, own in samples.items()}
        main = next(
            (each for each in played.values() if each.policy == "trained"), next(iter(played.values()))
        )
        if only_failures and main.success is not False:
            continue
        results = {name: formatting.case_result(own) for name, own in samples.items()}
        rows.append({"Scenario": main.scenario, "Seed": main.seed, "Asked": main.question, **results})
        episode_ids.append({None: main.id, **{name: episode.id for name, episode in played.items()}})
    if not rows:
        st.caption("It failed nowhere.")
        return
    frame = pd.DataFrame(rows[:_MAX_ROWS])
    replay_table("cases", frame.style.map(_result_style, subset=list(frame.columns[3:])), episode_ids)
    if len(rows) > _MAX_ROWS:
        st.caption(f"These are the first {_MAX_ROWS:,} of {len(rows):,}. The export has them all.")


def _result_style(cell: object) -> str | None:
    colour = _RESULT_TINTS.get(str(cell)[:1])
    return colour and f"background-color: {colour}"
