"""A preset gives way to the values that a user gives, and only as far as it must."""

import shlex

import pytest
from support.presets import NO_EXPERT, use_no_expert_preset

from rollboard.backend.config.building import build_spec, changed_settings, flatten, nest, override
from rollboard.backend.config.files import parse_spec, sweep_to_yaml, to_command
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.config.sweeps import plan_sweep
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.registry import TASKS

PRESETS = {"cpu": NO_EXPERT}
URL = "http://127.0.0.1:1"
NO_KL = {"rollouts.credit": "episode", "rollouts.exploration": 0, "rollouts.expert_joins": False}
EXPERT = {"warm_start.source": "expert", "warm_start.examples_per_step": 16, "warm_start.learning_rate": 5e-4}
ASKED_AS_BEFORE = {
    "rollouts.constrained": False,
    "rollouts.prompt": "history",
    "rollouts.exploration": 0,
    "sampling.max_reply_tokens": 16,
}
YIELDS = [
    ({"seed": 3}, {}),
    ({"grpo.beta": "0.05"}, NO_KL),
    ({"rollouts.constrained": "false"}, {"rollouts.exploration": 0}),
    ({"rollouts.credit": "episode"}, {"rollouts.exploration": 0}),
    ({"rollouts.reasoning_tokens": 32}, {"rollouts.exploration": 0, "rollouts.expert_joins": False}),
    ({"rollouts.mode": "states"}, {"rollouts.state_episodes": 270}),
    ({"rollouts.state_detours": 0.2}, {"rollouts.mode": "states", "rollouts.state_episodes": 270}),
    ({"rollouts.state_detours": 0.2, "rollouts.mode": "episodes"}, {}),
    (
        {"rollouts.mode": "agent"},
        {"rollouts.constrained": False, "rollouts.exploration": 0, "rollouts.expert_joins": False}
        | {"rollouts.state_episodes": 270},
    ),
    ({"steps": "0"}, {**EXPERT, "warm_start.steps": 20}),
    ({"warm_start.steps": 5}, EXPERT),
    ({"warm_start.steps": 5, "warm_start.source": "none"}, {}),
    ({"grpo.prompts_per_step": 300}, {"grpo.group_size": 12}),
    ({"endpoint": URL, "rollouts.prompt": "state"}, {}),
    ({"kind": "eval", "evaluation.policies": ["base", "expert"]}, {}),
    ({"kind": "eval", "evaluation.policies": ["base", f"{URL}/v1#model"]}, ASKED_AS_BEFORE),
    ({"kind": "eval", "evaluation.policies": ["mine:policy"]}, ASKED_AS_BEFORE),
]


def spec_with(flat):
    return build_spec(nest({"task": "bank-calls", **flat}), PRESETS)


def yielded(spec, given=()):
    """Return the settings, besides those given, that are not the preset's."""
    plain = flatten(spec_with({}).model_dump())
    own = flatten(spec.model_dump(exclude={"task", "definition"}))
    return {name: value for name, value in own.items() if name not in given and value != plain[name]}


@pytest.mark.parametrize(("given", "expected"), YIELDS, ids=lambda each: " ".join(each))
def test_only_the_conflicting_values_give_way(given, expected):
    assert yielded(spec_with(given), given) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"grpo.beta": 0.05, "rollouts.credit": "state"}, "rollouts.credit: .* Set grpo.beta to 0"),
        ({"rollouts.exploration": 0.2, "rollouts.constrained": False}, "exploration needs constrained"),
        ({"rollouts.exploration": 0.2, "rollouts.reasoning_tokens": 9}, "has no reasoning"),
        ({"steps": 0, "warm_start.source": "none"}, "needs a warm_start.source"),
        ({"grpo.beta": 0.05, "evaluation.policies": ["base"]}, "^evaluation.policies: a training run"),
        ({"rollouts.constrained": False, "grpo.bta": 1}, r"^grpo.bta: [^\n]*$"),
        ({"rollouts": 3, "warm_start": None}, "rollouts: this is a section"),
    ],
)
def test_a_fault_in_the_users_own_values_is_the_error(given, message):
    with pytest.raises(BadInput, match=message):
        spec_with(given)


def test_the_settings_of_a_users_own_task_never_give_way():
    with pytest.raises(BadInput, match=r"Set grpo\.beta to 0"):
        build_spec({"task": "mine:task", "grpo": {"beta": 0.05}}, PRESETS)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_no_bundled_cpu_preset_gives_way_when_left_alone(runner, task, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("q,a\n" + "".join(f"{n}+0?,{n}\n" for n in range(20)))
    data = {"source": str(rows), "question_column": "q", "answer_column": "a"}
    values = {"task": task.name, "dataset": data if task.dataset == "required" else {}}
    assert runner.check(values) == RunSpec(**override(task.presets["cpu"], values))


@pytest.mark.parametrize(
    "given",
    [
        *(given for given, _ in YIELDS),
        {"endpoint": URL},
        {"kind": "eval", "evaluation.policies": ["a/model"], "rollouts.constrained": True},
    ],
    ids=" ".join,
)
def test_the_changed_settings_give_the_same_spec_back(given):
    spec = spec_with(given)
    assert spec_with(changed_settings(spec, PRESETS)) == spec


def test_a_command_states_a_presets_value_only_where_it_would_give_way():
    command = to_command(spec_with({"endpoint": URL, "rollouts.prompt": "state"}), PRESETS)
    assert shlex.split(command)[3:] == ["--endpoint", URL, "--set", "rollouts.prompt=state"]


def test_a_preset_gives_way_to_admissions_checks(runner, monkeypatch):
    use_no_expert_preset(monkeypatch, "bank-calls", "flatmate")
    spec = runner.check({"task": "bank-calls", "compute": {"processes": 8}})
    assert yielded(spec, ["compute.processes"]) == {"grpo.prompts_per_step": 16}
    spec = runner.check({"task": "flatmate", "grpo": {"prompts_per_step": 128}})  # It has 96 scenarios.
    assert spec.uses_stored_states


def test_it_gives_way_in_a_clone_and_an_edit_too(standing, monkeypatch):
    use_no_expert_preset(monkeypatch, "bank-calls")
    run, changes = standing.submit({"task": "bank-calls"}), {"grpo": {"beta": 0.05}}
    assert standing.clone(run.id).spec == run.spec
    with pytest.raises(BadInput, match=r"Set grpo\.beta to 0"):
        standing.clone(run.id, {**changes, "rollouts": {"credit": "state"}})
    for changed in (standing.clone(run.id, changes), standing.edit(run.id, changes)):
        assert yielded(changed.spec, ["grpo.beta"]) == NO_KL
    own = standing.submit({"task": "bank-calls", "rollouts": {"exploration": 0.1}})
    with pytest.raises(BadInput, match="exploration needs"):
        standing.clone(own.id, {"rollouts": {"constrained": False}})


def test_a_sweep_and_its_file_give_way_cell_by_cell_and_say_so(standing, monkeypatch):
    use_no_expert_preset(monkeypatch, "bank-calls")
    values = {"task": "bank-calls", "trl": {}, "sweep": {"seeds": None, "grid": {"grpo.beta": ["0", "0.05"]}}}
    from_file = parse_spec(sweep_to_yaml(values).encode(), "sweep.yaml")
    assert plan_sweep(from_file).cells == plan_sweep(values).cells
    sweep = standing.submit_sweep(from_file)
    specs = [standing.run(cell.runs[0].id).spec for cell in sweep.cells]
    assert [yielded(each, ["grpo.beta", "name"]) for each in specs] == [{}, NO_KL]
    assert f"The cells also differ in {', '.join(NO_KL)}, which the grid does not vary." in sweep.cautions
