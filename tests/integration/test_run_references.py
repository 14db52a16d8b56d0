"""A run as a policy or a model: by its name, and with the prompt that it was trained on."""

import shlex

import pytest
from support.faulty_server import Corridor, FaultyServer
from support.jobs import run_to_end
from support.processes import wait_until
from support.tiny_model import TEMPLATE, save_tiny_model
from transformers import AutoTokenizer

from rollboard.backend.config import checks
from rollboard.backend.config.files import parse_settings, to_command
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.registry import TASKS
from rollboard.backend.integrations.export.folder import ExportOrder
from rollboard.backend.schemas.exports import ExportRequest
from rollboard.backend.schemas.inspector import Move, SessionStart
from rollboard.backend.server.admission.run_names import with_run_ids
from rollboard.backend.server.exports import Exports
from rollboard.backend.training.models.exporting import write_export

QUICK = {"steps": 0, "warm_start": {"source": "random", "steps": 1}, "evaluation": {"episodes": 1}}


def evaluation(*policies, **values):
    section = {"policies": list(policies), **values.pop("evaluation", {})}
    return {"task": "bank", "kind": "eval", "evaluation": section, **values}


def test_a_name_works_wherever_an_id_does_and_the_id_is_stored(runner, home, tiny_spec):
    run = run_to_end(runner, tiny_spec | QUICK | {"name": "first: try"})
    check = runner.queue.admission.check
    assert check(evaluation("first: try", "first: try:trained", "expert")).spec.evaluation.policies == [
        run.id,
        f"{run.id}:trained",
        "expert",
    ]
    assert check({"task": "bank", "model": "first: try"}).spec.model == run.id
    with pytest.raises(BadInput, match=f"{run.id}: that run has no training episodes"):
        runner.queue.clone(run.id, {"warm_start": {"source": "first: try"}})
    namesake = runner.queue.submit(evaluation("expert", name="first: try"))
    with pytest.raises(BadInput, match=f"Several runs have that name.*newest: {namesake}, {run.id}"):
        check(evaluation("first: try"))

    for name in ("expert", "Org/Model"):
        runner.queue.submit(evaluation("expert", name=name, model="Org/Model"))
    with runner.database.reading() as connection:
        values = evaluation("expert", model="Org/Model")
        assert with_run_ids(values, connection, home) == values


def test_play_gives_a_run_the_prompt_of_its_training_but_for_what_the_user_sets(runner, tiny_model):
    def prompt(values, policy="walker", own=None):
        session = runner.inspector.start(SessionStart(values=values, seed=6, policies=[policy])).id
        wait_until(lambda: runner.inspector.session(session).working_on is None)
        asked.clear()
        runner.inspector.step(session, Move(values=values, policy=policy, own_values=own))
        wait_until(lambda: runner.inspector.session(session).working_on is None)
        shown = runner.inspector.session(session)
        runner.inspector.close(session)
        return [each["content"] for each in shown.episode.turns[0].prompt], shown.note

    asked = []
    runner.inspector._player.ask = lambda **request: asked.append(request) or {"text": '{"move": "right"}'}
    scenarios = [{"reset": {"length": 7}}]
    definition = {"system": "Walk.", "template": "To {{ observation.goal }}", "scenarios": scenarios}
    with FaultyServer(Corridor) as server, FaultyServer(Corridor) as other:
        values = {"task": server.url}
        own = {"name": "walker", "model": str(tiny_model), "sampling": {"max_reply_tokens": 9}}
        run = run_to_end(runner, values | QUICK | own | {"definition": definition})
        texts, note = prompt(values)
        assert texts == ["Walk.", "To 7"] and "prompt and limits of its training" in note
        assert run.id in asked[0]["source"] and asked[0]["sampling"]["max_reply_tokens"] == 9
        assert prompt(values | {"definition": {"system": "Run."}})[0] == ["Run.", "To 7"]
        assert prompt(values | {"definition": {"system": "A draft."}}, own=values)[0][0] == "Walk."
        texts, note = prompt({"task": other.url})
        assert texts[0] != "Walk." and f"was trained on {server.url}" in note


def test_template_arguments_follow_a_run_into_its_evaluations_and_exports(runner, home, tiny_spec, tmp_path):

    folder = save_tiny_model(tmp_path / "thinker")
    opening = "{% if add_generation_prompt and enable_thinking is not false %}<think>{% endif %}"
    (folder / "chat_template.jinja").write_text(TEMPLATE + opening)
    sampling = {"chat_template_kwargs": {"enable_thinking": False}}
    run = run_to_end(runner, tiny_spec | QUICK | {"model": str(folder), "sampling": sampling})
    again, thinking = (
        run_to_end(runner, evaluation(run.id, evaluation={"episodes": 1}, sampling=each))
        for each in ({}, {"chat_template_kwargs": {}})
    )
    opened = [
        {episode.reply.startswith("<think>") for episode in runner.episodes(each.id, "held_out")}
        for each in (run, again, thinking)
    ]
    assert opened == [{False}, {False}, {True}]
    _, order = Exports(runner, home)._plan(run, ExportRequest())
    exported = write_export(ExportOrder.model_validate_json(order.model_dump_json()), "adapter", tmp_path)
    prompt = AutoTokenizer.from_pretrained(exported).apply_chat_template(
        [{"role": "user", "content": "Hi."}], add_generation_prompt=True, tokenize=False
    )
    assert prompt == "<s>user\nHi.</s><s>assistant\n"


def test_an_evaluation_samples_at_the_sampling_temperature_that_it_is_given(runner):
    def resolved(values):
        return runner.queue.admission.check(values).spec

    warm = {"sampling": {"temperature": 0.7}}
    assert resolved(evaluation("expert", **warm)).evaluation.temperature == 0.7
    assert resolved(evaluation("expert", sampling={"temperature": 0})).evaluation.temperature == 0
    greedy = resolved(evaluation("expert", **warm, evaluation={"temperature": None}))
    assert (greedy.sampling.temperature, greedy.evaluation.temperature) == (0.7, None)

    released = greedy.model_dump(exclude={"evaluation": {"temperature"}})
    assert resolved(released) == greedy, "a stored spec keeps its meaning"
    words = shlex.split(to_command(greedy, TASKS["bank"].presets))
    assert resolved(evaluation("expert", **parse_settings(each for each in words if "=" in each))) == greedy
    clone = runner.queue.clone(runner.queue.submit(released), {"sampling": {"temperature": 0.3}})
    assert runner.run(clone).spec.evaluation.temperature == 0.3


def test_math_is_refused_before_queueing_where_its_grader_is_not_installed(runner, monkeypatch):
    monkeypatch.setattr(checks, "find_spec", lambda name: None if name == "math_verify" else True)
    with pytest.raises(BadInput, match=r"math_verify.*\[train\]"):
        runner.submit(evaluation("expert", task="math"))
    assert runner.runs("", 10) == []
