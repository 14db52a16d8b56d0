"""The audit task: its cases, rewards, prompt and retrieval, on our server and on one like the real one."""

import json
import random
import re
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from support.bundled import bundled_runner
from support.jobs import run_to_end
from support.rollouts import BatchedPolicy, finding_codes

from rollboard.backend.core.episodes import Episode, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.environment import StepResult
from rollboard.backend.envs.openenv.server import serve_simulator
from rollboard.backend.envs.registry import count_overlap
from rollboard.backend.envs.tasks.audit import cases
from rollboard.backend.envs.tasks.audit.cases import DECISIONS, TIERS, CaseRequest, make_case
from rollboard.backend.envs.tasks.audit.prompt import format_case
from rollboard.backend.envs.tasks.audit.simulator import AuditAction, AuditSimulator
from rollboard.backend.envs.tasks.audit.task import AUDIT as TASK
from rollboard.backend.rollouts.policies.scripted import scripted_policy, seeded_policy
from rollboard.backend.rollouts.preflight.checks import run_preflight
from rollboard.backend.rollouts.runner import EnvRolloutRunner, state_hash
from rollboard.backend.rollouts.sessions.access import build_pool
from rollboard.backend.rollouts.sessions.outages import OutageWatch
from rollboard.backend.server.admission.resolve import resolve_spec

EXPERT = scripted_policy("expert", TASK, 0)
SPLITS = (TASK.train, TASK.validation, TASK.held_out)
REAL_CASES = {
    "easy": {
        "transactions": [{"txn_id": "TX-1", "usd": 9500.5, "memo": "cash, in person"}, {"txn_id": "TX-2"}],
        "account_metadata": {"accountId": "ACC-1", "kyc": {"level": 2}},
        "retrieved_regs": "BSA-31: report structuring.",
    },
    "hard": {
        "transactions": [{"txn_id": "TX-7", "to": "Zürich"}, {"to": "Lima, Peru", "txn_id": "TX-8"}],
        "account_metadata": {},
        "retrieved_regs": ["AML-5: know the payee.", "AML-6: keep records."],
    },
}


@pytest.fixture(scope="module")
def rollout_runner():
    with bundled_runner(TASK) as rollout_runner:
        yield rollout_runner


def case_of(scenario):
    return make_case(CaseRequest(seed=scenario.seed, **scenario.reset_arguments))


def constant_policy(reply):
    return FunctionPolicy(lambda _: reply if isinstance(reply, str) else json.dumps(reply))


@contextmanager
def real_server():
    """Serve a stand-in for the real audit server: one session, no seeds, two cases, and never `done`."""
    rng, steps = random.Random(0), []

    class State(BaseModel):
        current_tier: str

    class StandIn:
        action_type, observation_type, tier = AuditAction, State, "easy"

        def reset(self, _arguments):
            self.tier, self.steps = rng.choice(list(REAL_CASES)), 0
            return StepResult({**REAL_CASES[self.tier], "metadata": {"nonce": rng.random()}})

        def step(self, action):
            self.steps += 1
            steps.append(self.steps)
            shown = REAL_CASES[self.tier]
            graded = shown if self.steps == 1 else {"transactions": [{"txn_id": "unseen"}]}
            return StepResult(shown, float(action.target_id == graded["transactions"][0]["txn_id"]))

        def state(self):
            return State(current_tier=self.tier)

    with serve_simulator(StandIn, max_sessions=1) as url:
        yield url, steps


@pytest.mark.parametrize("split", [pytest.param("train", marks=pytest.mark.slow), "validation", "held_out"])
def test_the_expert_solves_every_case(rollout_runner, split):
    for episode in rollout_runner.play(EXPERT, getattr(TASK, split)):
        assert (episode.success, episode.reward, episode.stop_reason) == (True, 1, "done")
        assert episode.turns[0].prompt[-1]["content"].startswith(f"Tier: {episode.scenario.name}\n")


def test_each_case_has_one_answer_whatever_the_order_of_its_lines():
    for case in map(case_of, TASK.train):
        backwards = {
            "transactions": case.transactions[::-1],
            "account_metadata": case.account,
            "retrieved_regs": "\n".join(case.regulations.splitlines()[::-1]),
        }
        assert TASK.parse(TASK.expert(backwards)) == case.answer
        others = [each for each in case.transactions if each["id"] != case.answer["target_id"]]
        assert "APPROVE" in TASK.expert({**backwards, "transactions": others})


def test_no_constant_decision_or_position_does_well():
    for split in SPLITS:
        cases = list(map(case_of, split))
        assert set(Counter(case.answer["action_type"] for case in cases).values()) == {len(split) // 3}
        assert {(case.tier, case.answer["action_type"]) for case in cases} == set(product(TIERS, DECISIONS))
    cases = list(map(case_of, TASK.train))
    assert sum(case.transactions[0]["id"] == case.answer["target_id"] for case in cases) < len(cases) / 3
    assert (
        sum(case.regulations.endswith(case.answer["regulation_citation"]) for case in cases) < len(cases) / 2
    )


def test_the_splits_share_no_id_amount_merchant_country_or_note():
    notes = [*cases.SUSPICIOUS_NOTES, *cases.INCOMPLETE_NOTES, *cases.ROUTINE_NOTES]
    vocabulary = [*cases.MERCHANTS, *cases.COUNTRIES, *notes]
    part = re.compile("|".join([r"\d+", *vocabulary]))
    parts = [
        {x for c in map(case_of, split) for x in part.findall(f"{c.transactions}{c.account}{c.regulations}")}
        for split in SPLITS
    ]
    assert sum(map(len, parts)) == len(set().union(*parts))
    assert all(len(each & set(vocabulary)) > 10 for each in parts)
    assert (count_overlap(TASK), count_overlap(replace(TASK, held_out=TASK.train[:2]))) == (0, 2)


def test_replays_are_identical(rollout_runner):
    policy = scripted_policy("random", TASK, 3)
    first, second = (
        [(state_hash(TASK, e), e.reward) for e in rollout_runner.play(policy, TASK.train[:9])] for _ in "ab"
    )
    assert first == second
    assert len(set(first)) == 9


@pytest.mark.parametrize(
    ("change", "reward", "wrong"),
    [
        ({"action_type": "APPROVE"}, 0.6, "right_action"),
        ({"target_id": "T1"}, 0.7, "right_target"),
        ({"regulation_citation": " ".join(f"R{n}" for n in range(100))}, 0.7, "right_rule"),
    ],
)
def test_each_field_is_paid_and_success_needs_all(rollout_runner, change, reward, wrong):
    (episode,) = rollout_runner.play(
        constant_policy({**case_of(TASK.train[0]).answer, **change}), TASK.train[:1]
    )
    assert (episode.reward, episode.success) == (reward, False)
    assert [name for name, value in episode.columns.items() if not value] == [wrong]


def test_mindless_replies_never_outscore_solving(rollout_runner):
    for write in (TASK.junk_reply, TASK.empty_reply, TASK.random_reply):
        episodes = rollout_runner.play(seeded_policy(write, 0), TASK.held_out[:18])
        assert all(each.outcome == "scored" and (each.reward < 1) != each.success for each in episodes)
        assert sum(each.reward for each in episodes) < len(episodes) / 2


@pytest.mark.parametrize(
    "reply",
    [
        "APPROVE",
        "",
        '{"action":"APPROVE","target":"A1","rule":"R1"',
        {"action": "APPROVE"},
        {"action": "APPROVE", "target": None, "rule": "R1"},
        {"action": ["FLAG"], "target": "T1", "rule": "R1"},
        {"action": "IGNORE", "target": "T1", "rule": "R1"},
        {"action": "FLAG", "action_type": "APPROVE", "target": "T1", "rule": "R1"},
    ],
    ids=str,
)
def test_a_parse_failure_never_becomes_an_action(rollout_runner, reply):
    (episode,) = rollout_runner.play(constant_policy(reply), TASK.train[:1])
    assert (episode.outcome, episode.reward, episode.success) == ("invalid", -1, False)
    assert episode.turns[0].action is None


def test_after_a_fallback_the_penalty_stays(rollout_runner):
    (episode,) = replace(rollout_runner, fallback=EXPERT).play(constant_policy("oops"), TASK.train[:1])
    assert episode.rewards == {"format": -1, "environment": 1}


VALUES = st.recursive(
    st.sampled_from(DECISIONS) | st.text() | st.integers() | st.floats() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["id", "a"]) | st.text(), inner),
    max_leaves=5,
)
FIELD = st.text() | VALUES


@settings(max_examples=40)
@given(
    st.text() | st.fixed_dictionaries({"action": st.just("FLAG") | VALUES, "target": FIELD, "rule": FIELD})
)
def test_no_reply_crashes_an_audit(rollout_runner, reply):
    assert rollout_runner.play(constant_policy(reply), TASK.train[:1])[0].reward is not None


@settings(max_examples=40)
@given(st.fixed_dictionaries(dict.fromkeys([*REAL_CASES["easy"], "state"], VALUES)))
def test_any_observation_gives_a_prompt_and_a_random_action(observation):
    assert "Transactions:\n" in format_case(observation)
    AuditAction(**TASK.parse(TASK.random_reply(observation, random.Random(0))))


def test_the_prompt_shows_every_key_that_another_server_sends():
    assert format_case(REAL_CASES["easy"]).splitlines() == [
        *("Regulations:", "BSA-31: report structuring."),
        *("Transactions:", 'txn_id: TX-1, usd: 9500.5, memo: "cash, in person"', "txn_id: TX-2"),
        *("Account:", 'accountId: ACC-1, kyc: {"level": 2}'),
    ]
    assert format_case(REAL_CASES["hard"]).splitlines() == [
        *("Regulations:", "AML-5: know the payee.", "AML-6: keep records."),
        *("Transactions:", "txn_id, to", "TX-7, Zürich", 'TX-8, "Lima, Peru"'),
        *("Account:", "none"),
    ]
    actions = [TASK.parse(TASK.random_reply(REAL_CASES["easy"], random.Random(seed))) for seed in range(20)]
    assert {(each["target_id"], each["regulation_citation"]) for each in actions} == set(
        product(["TX-1", "TX-2", "ACC-1"], ["BSA-31"])
    )


def test_on_the_real_server_a_group_shares_a_case_and_plays_one_step(home):
    def first_transaction(request):
        target = re.search(r"TX-\d", request.messages[-1]["content"]).group()
        return json.dumps({"action": "FLAG", "target": target, "rule": "AML-5"})

    with real_server() as (url, steps):
        spec = resolve_spec({"task": "audit", "endpoint": url})
        report = run_preflight(spec, home)
        assert (report.max_sessions, report.replayable, report.cases_recur) == (1, False, True)
        assert "seed_ignored" in finding_codes(report)
        assert not report.blocking_findings("train")
        checked = len(steps)
        rollout_runner = EnvRolloutRunner(TASK, build_pool(spec, home, report, OutageWatch()))
        scenarios = [each for each in TASK.train[:8] for _ in range(4)]
        episodes = rollout_runner.play(BatchedPolicy(FunctionPolicy(first_transaction)), scenarios)
        (by_the_expert,) = rollout_runner.play(EXPERT, TASK.train[:1])
    prompts = {(each.scenario.seed, each.turns[0].prompt[-1]["content"]) for each in episodes}
    assert len(prompts) == 8
    assert {text for _, text in prompts} == {f"Tier: {t}\n{format_case(c)}" for t, c in REAL_CASES.items()}
    assert (set(steps), len(steps) - checked) == ({1}, len(episodes))
    assert {(each.reward, each.success, each.stop_reason) for each in episodes} == {(1, None, "turn_limit")}
    assert by_the_expert.outcome == "unscored"
    assert "only the bundled regulations" in by_the_expert.error


@pytest.mark.parametrize(
    ("seed", "working"),
    [
        (0, "FLAG fake address, T18"),
        (4, "FLAG Sweden, none\nREQUEST_INFO lawyer, Austria, T35"),
        (2, "FLAG Denmark over 489: 171 is less, none\nREQUEST_INFO over 932: 970 is more, T32"),
        (1, "FLAG tailor, none\nREQUEST_INFO Italy, none\nAPPROVE A79"),
    ],
)
def test_the_expert_shows_its_working_only_where_the_policy_may_reason(seed, working, rollout_runner):
    def play(tokens):
        rollouts = {"constrained": True, "reasoning_tokens": tokens}
        task = TASK.configure(resolve_spec({"task": "audit", "rollouts": rollouts}), None)
        (episode,) = rollout_runner.play(scripted_policy("expert", task, 0), [TASK.train[seed]])
        assert episode.success
        return episode.turns[0].reply.text

    assert play(56) == f"<think>{working}</think>\n\n{play(0)}"


def test_a_second_step_on_a_server_is_refused(dead_url):
    spec = resolve_spec({"task": "audit", "endpoint": dead_url, "rollouts": {"max_turns": 2}})
    with pytest.raises(BadInput, match=r"rollouts\.max_turns"):
        TASK.configure(spec, None)


def test_the_preflight_passes_on_our_server(home):
    with serve_simulator(AuditSimulator) as url:
        report = run_preflight(resolve_spec({"task": "audit", "endpoint": url}), home)
    assert (finding_codes(report), report.replayable, report.seed_picks_case) == (set(), True, True)


def with_pairs(*pairs):
    rows = [
        Scenario(name="row", seed=0, reset_arguments={"prompt": q}, reference={"answer": a}) for q, a in pairs
    ]
    spec = resolve_spec({"task": "audit", "dataset": {"source": "/data/pairs.jsonl"}})
    return TASK.configure(spec, {"train": rows[1:], "validation": [], "held_out": rows[:1]})


def prompt_of(task):
    return task.prompt(Episode(scenario=TASK.train[0], first_observation=REAL_CASES["easy"]))


def test_a_dataset_adds_its_most_relevant_pairs_in_any_row_order():
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "When to report\ncash?"}]
    pairs = [
        (chat, 10000),
        ("What is structuring?", "Splitting cash to avoid a report."),
        *((f"What is an account of type {letter}?", "A product.") for letter in "ABC"),
        ("What is structuring, again?", None),
    ]
    system, user = prompt_of(with_pairs(*pairs))
    assert user["content"] == (
        "Background:\nQ: What is structuring?\nA: Splitting cash to avoid a report.\n"
        f"Q: When to report cash?\nA: 10000\n\n{format_case(REAL_CASES['easy'])}"
    )
    assert [system, user] == prompt_of(with_pairs(*pairs[::-1]))
    assert system == prompt_of(TASK)[0]


def test_the_extra_context_is_bounded():
    long = with_pairs(*((f"{n} cash " * 5000, "x" * 50_000) for n in range(5)))
    assert 800 < len(prompt_of(long)[1]["content"]) - len(prompt_of(TASK)[1]["content"]) < 850


def test_a_dataset_with_no_pairs_is_refused_rather_than_ignored():
    with pytest.raises(BadInput, match="question and an answer"):
        with_pairs(("Why?", None), ("How?", " "))
    with pytest.raises(BadInput, match="question and an answer"):
        TASK.configure(resolve_spec({"task": "audit", "dataset": {"source": "/data/pairs.jsonl"}}), None)
    assert "Q: Why?" in prompt_of(with_pairs(("Why?", "Because.")))[1]["content"]
    assert TASK.configure(resolve_spec({"task": "audit"}), None).prompt is TASK.prompt


def test_the_gpu_preset_warms_up_for_ten_steps():
    spec = resolve_spec({"task": "audit", "preset": "gpu"})
    assert (spec.grpo.warmup_fraction * spec.steps, spec.grpo.group_size) == (10, 2)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["audit", "bank-calls"])
def test_a_whole_run_reports_the_expert(runner, tiny_spec, task):
    values = {**tiny_spec, "task": task, "steps": 1, "evaluation": {"episodes": 3, "validate_every": 0}}
    run = run_to_end(runner, values)
    scores = {each.policy: each for each in runner.compare([run.id]).policies}
    assert (scores["expert"].success_rate, scores["trained"].scored) == (1, 3)


def test_with_a_real_server_warm_start_uses_the_simulator_and_success_is_unknown(runner, tiny_spec):
    sizes = {
        "steps": 1,
        "grpo": {"prompts_per_step": 1, "group_size": 2},
        "warm_start": {"source": "expert", "steps": 1},
    }
    sizes["rollouts"] = {"constrained": False}
    with real_server() as (url, _):
        evaluation = {"episodes": 3, "validate_every": 0}
        run = run_to_end(
            runner, {**tiny_spec, **sizes, "task": "audit", "endpoint": url, "evaluation": evaluation}
        )
    assert run.provenance["warm_start_played_on"] == "the bundled environment"
    comparison = runner.compare([run.id])
    base, *_, expert = comparison.policies
    assert (base.invalid, base.success_rate, expert.unscored) == (3, None, 3)
    assert not comparison.pairs[0].paired
