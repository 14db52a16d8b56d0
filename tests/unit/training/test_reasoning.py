"""Thinking models: what counts as a reply's answer, under real chat templates, and where sampling stops."""

from dataclasses import replace

import pytest
from support.agents import agent_task
from support.tiny_model import load
from transformers import AutoTokenizer

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.episodes import Reply, Turn
from rollboard.backend.core.policy import Request
from rollboard.backend.core.reasoning import strip_thinking
from rollboard.backend.envs.data.questions import last_reply
from rollboard.backend.envs.parsing import has_json_object
from rollboard.backend.envs.registry import TASKS
from rollboard.backend.rollouts.runner import bundled_runner
from rollboard.backend.training.models.chat_template import prompt_ids, set_template_arguments
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.models.sampling import Draft
from rollboard.backend.training.warm_start import tokenize
from unit.training.test_chat_templates import load_with_template

HI = [{"role": "user", "content": "Hi."}]
SETTINGS = SamplingSettings(max_reply_tokens=9000)


class Reciting:
    """A sampler that draws the tokens of one text, and then the end token."""

    def __init__(self, model, text):
        self.ids = [*model.encode(text), model.end_of_turn_id]

    def sample(self, prompts, on_sample):
        for index, prompt in enumerate(prompts):
            draft, tokens = Draft(prompt, None), iter(self.ids)
            while not draft.is_finished:
                draft.append(next(tokens), 0.0)
            on_sample(index, draft.sample)


def reciting(model, text, is_complete=has_json_object, settings=SETTINGS):
    model.network.config.max_position_embeddings = 10_000
    return ModelPolicy(model, settings, is_complete, sampler=Reciting(model, text))


@pytest.fixture(params=["deepseek_r1_distill", "qwen3_5_think"])
def thinker(tiny_model, request):
    return load_with_template(tiny_model, request.param)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (" 4 ", " 4 "),
        ("<think>3</think>\n\n4", "4"),
        ('{"a": 3} or</think>{"a": 4}', '{"a": 4}'),
        ("<think>2</think><think>3</think>4", "4"),
        ("<think>2</think>4<think>3", "4"),
        ("<think>3", ""),
        ('{"say": "<think>a</think>"}', '{"say": "<think>a</think>"}'),
        ('<think>3</think><tool_call>{"a": "</think>"}', '<tool_call>{"a": "</think>"}'),
        pytest.param("</think>{" * 10**5, "", id="endless"),
    ],
)
def test_the_answer_is_what_follows_the_reasoning(reply, answer):
    assert strip_thinking(reply) == answer


@pytest.mark.parametrize("name", ["bank", "maze", "maze-steps", "math"])
def test_no_task_plays_or_grades_a_draft(thinker, name):
    with bundled_runner(task := replace(TASKS[name], max_turns=1)) as runner:

        def play(text):
            return runner.play(reciting(thinker, text, task.is_complete), task.train[:1])[0]

        right = strip_thinking(task.expert(play("").first_observation))
        drafted, answered = play(right), play(f"{right} Hm.\n</think>\n\n{right}")
    assert (drafted.outcome, drafted.turns[0].action, drafted.success) == ("invalid", None, False)
    assert (answered.outcome, answered.turns[0].action) == ("scored", task.parse(right))
    assert answered.turns[0].reply.text == f"<think>\n{right} Hm.\n</think>\n\n{right}"


def test_a_reward_function_gets_whole_reasoning_but_none_that_was_cut_off(thinker):
    with bundled_runner(task := agent_task(None)) as runner:
        whole, cut = (
            runner.play(reciting(thinker, "It is 3.</think>3", task.is_complete, each), task.train[:1])[0]
            for each in (SETTINGS, SamplingSettings(max_reply_tokens=8))
        )
    assert (last_reply(whole), last_reply(cut)) == ("<think>\nIt is 3.</think>3", "<think>")


def test_tags_that_are_special_tokens_are_not_lost(tiny_model):
    model = load(tiny_model)
    model.tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    (reply,) = reciting(model, text := '<think>{"a": 3}</think>{"a": 4}').reply([Request(HI, {})])
    assert reply.text == text


@pytest.mark.parametrize(
    ("text", "taught"), [("up", "\n</think>\n\nup"), ("<think>Hm.</think>up", "Hm.</think>up")]
)
def test_the_warm_start_closes_the_reasoning_that_the_prompt_opens(thinker, text, taught):
    reply = tokenize(thinker, Turn(prompt=HI, reply=Reply(text=text)))
    assert thinker.decode(reply.token_ids) == taught


def test_a_constrained_or_given_reply_comes_after_closed_reasoning(thinker):
    up, short = Constraint.one_of(["up"]), SamplingSettings(max_reply_tokens=4)
    policy = ModelPolicy(thinker, short, has_json_object)
    direct, reasoned = policy.reply(
        [Request(HI, {}, constraint=each) for each in (up, replace(up, reasoning_tokens=3))]
    )
    (given,) = replace(policy, explore=lambda _: "up").reply([Request(HI, {})])
    taught = tokenize(thinker, Turn(prompt=HI, reply=Reply(text="up")))
    assert (direct.text, given.text, given.is_exploration) == ("up", "up", True)
    for each in (direct, given):
        assert each.prompt_ids + thinker.encode("up") == taught.prompt_ids + taught.token_ids[:-1]
    assert (reasoned.text.count("<think>"), strip_thinking(reasoned.text)) == (1, "up")


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "glm4moe", "llama3_2"])
def test_template_arguments_act_as_in_transformers_and_are_saved_with_it(tiny_model, name, tmp_path, caplog):
    tokenizer = load_with_template(tiny_model, name).tokenizer
    arguments = {"enable_thinking": False, "date_string": 'é "{{ 1 }}" %}\\\n'}
    expected = tokenizer.apply_chat_template(HI, add_generation_prompt=True, return_dict=False, **arguments)
    assert expected != prompt_ids(tokenizer, HI)
    set_template_arguments(tokenizer, {"enable_thinking": True})  # As an earlier run's checkpoint may have.
    set_template_arguments(tokenizer, arguments)
    tokenizer.save_pretrained(tmp_path)
    assert prompt_ids(AutoTokenizer.from_pretrained(tmp_path), HI) == expected
    assert "the chat template has no" in caplog.text


def test_a_long_reply_ends_exactly_at_its_action_for_work_in_proportion_to_its_length(tiny_model):
    model, work = load(tiny_model), []

    def is_complete(text):
        work[-1] += len(text)
        return has_json_object(text)

    for length in (500, 5000):
        work.append(0)
        action = '{"a": "' + "}" * length + '"}'
        (reply,) = reciting(model, action + "\n" * 200, is_complete).reply([Request(HI, {})])
        assert (reply.text, reply.finish_reason) == (action, "complete_action")
        assert len(reply.log_probs) == len(reply.token_ids) == len(model.encode(action))
    assert work[1] < 12 * work[0]


def test_a_short_answer_after_long_reasoning_is_checked_at_every_token(thinker):
    policy = reciting(thinker, "Hm. " * 500 + "</think>up, or not", TASKS["maze-steps"].is_complete)
    assert strip_thinking(policy.reply([Request(HI, {})])[0].text) == "up"
