"""The `bank-calls` Task: its scenarios, prompt, parser, rewards, expert and presets."""

import json
import random
from functools import partial

from rollboard.backend.core.constraints import Constraint, object_schema
from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario
from rollboard.backend.envs.parsing import has_json_object, require_json_object
from rollboard.backend.envs.presets import CPU_MODEL, GPU_PRESET
from rollboard.backend.envs.task import NONSENSE, Task
from rollboard.backend.envs.tasks.bank.callers import TOOL_FOR, answer_key
from rollboard.backend.envs.tasks.bank.task import WORKED_EXAMPLES
from rollboard.backend.envs.tasks.bank_calls.cases import CallRequest, make_call, manner_for
from rollboard.backend.envs.tasks.bank_calls.held_out_requests import EXTRA_REQUESTS
from rollboard.backend.envs.tasks.bank_calls.simulator import CallAction, CallObservation, CallSimulator
from rollboard.backend.envs.tasks.common import CaseSplit, environment_reward, suspicion_by_contract

_BAD_JSON_REWARD, _REJECTED_REWARD = -5.0, -2.0


def _reply(**move: str) -> str:
    return json.dumps(move, separators=(",", ":"))


_SENTENCES = ["What is your code?", "It is done."]
_ASK, _CONFIRM = (_reply(say=each) for each in _SENTENCES)
_EXAMPLES = "\n".join(f"Request: {request} {_reply(tool=tool)}" for request, tool in WORKED_EXAMPLES.items())
_INSTRUCTIONS = f"""You answer a bank's phone. Reply with one JSON action.
1. If you have no code, or it was wrong: {_ASK}
2. Check the caller's code: {_reply(tool="verify", code="CODE")}
3. Once verified, call the tool for the request:
{_EXAMPLES}
4. Then confirm: {_CONFIRM}"""
# The actions that the instructions list, at any stage of a call. The model must still copy the code.
_ACTIONS = [
    object_schema({"say": {"enum": _SENTENCES}}),
    object_schema({"tool": {"const": "verify"}, "code": {"type": "string", "pattern": "^[0-9]{1,8}$"}}),
    object_schema({"tool": {"enum": list(TOOL_FOR.values())}}),
]
_LEGAL_REPLIES = Constraint.fitting({"anyOf": _ACTIONS}, is_compact=True)
_EXTRA_ANSWERS = {request: TOOL_FOR[intent] for intent, own in EXTRA_REQUESTS.items() for request in own}


def _scenarios(split: CaseSplit, count: int) -> list[Scenario]:
    """Number the scenarios by seed. Any 12 seeds in a row cover each intent with each manner."""
    return [
        Scenario(name=manner_for(seed), seed=seed, reset_arguments={"split": split}) for seed in range(count)
    ]


def _identity(scenario: Scenario) -> str:
    return make_call(CallRequest.model_validate({**scenario.reset_arguments, "seed": scenario.seed})).request


def _as_message(observation: JsonObject) -> Message:
    result = observation.get("tool_result")
    caller = observation.get("caller") if result else observation["caller"]
    lines = [f"Tool: {result}" if result else "", str(caller or "")]
    if observation.get("verified") and not observation.get("acted") and observation.get("request"):
        lines.append(f"Request: {observation['request']}")  # A small model loses it over the turns between.
    return Message(role="user", content="\n".join(filter(None, lines)))


def _prompt(episode: Episode) -> list[Message]:
    """Build the chat so far. It only ever grows, so that the turns of a call share their prefix."""
    messages = [Message(role="system", content=_INSTRUCTIONS), _as_message(episode.first_observation or {})]
    for turn in episode.accepted_turns:
        messages += [Message(role="assistant", content=turn.reply.text), _as_message(turn.observation or {})]
    return messages


def _state_prompt(episode: Episode) -> list[Message]:
    """Show the request, and the latest thing that still matters: a tool's answer, or the caller's code."""
    now, request = episode.observation, str(episode.observation["request"])
    codes = now.get("codes_heard")
    if now.get("verified"):
        latest = "Tool: Done." if now.get("acted") else "Tool: Verified."
    elif now.get("code_failed"):
        latest = "Tool: Wrong code."
    elif isinstance(codes, list) and codes:
        seen = [episode.first_observation, *(turn.observation for turn in episode.accepted_turns)]
        said = [str(each.get("caller")) for each in seen if each]
        words = next((each for each in reversed(said) if str(codes[-1]) in each), str(codes[-1]))
        latest = f"Caller: {words.removeprefix(request).strip()}"
    else:
        latest = "No code given."
    return [
        Message(role="system", content=_INSTRUCTIONS),
        Message(role="user", content=f"Request: {request}\n{latest}"),
    ]


def _parse(reply: str) -> JsonObject:
    move = require_json_object(reply)
    if move.keys() <= CallAction.model_fields.keys() and isinstance(message := move.get("message"), str):
        move = require_json_object(message)
    return {"message": json.dumps(move)}


def _format_reward(episode: Episode) -> float:
    invalid = [turn for turn in episode.turns if turn.invalid_reason]
    return sum(_BAD_JSON_REWARD if turn.action is None else _REJECTED_REWARD for turn in invalid)


def _success(episode: Episode) -> bool | None:
    status = episode.observation.get("status")
    return status == "resolved" if status in ("waiting", "resolved", "unresolved") else None


def _columns(episode: Episode) -> dict[str, float]:
    counts = {name: episode.observation.get(name) for name in ("violations", "verified")}
    return {name: count for name, count in counts.items() if isinstance(count, int)}


def _random_reply(observation: JsonObject, rng: random.Random) -> str:
    heard = observation.get("codes_heard")
    code = heard[-1] if isinstance(heard, list) and heard else rng.randrange(1000, 10_000)
    tool = rng.choice(list(TOOL_FOR.values()))
    return rng.choice([_ASK, _reply(tool="verify", code=str(code)), _reply(tool=tool), _CONFIRM])


def _expert(observation: JsonObject) -> str:
    request = str(observation.get("request"))
    if (tool := answer_key().get(request) or _EXTRA_ANSWERS.get(request)) is None:
        raise LookupError("the expert knows only the bundled callers")
    call = CallObservation.model_validate(observation)
    if call.verified:
        return _CONFIRM if call.acted else _reply(tool=tool)
    if call.codes_heard and not call.code_failed:
        return _reply(tool="verify", code=call.codes_heard[-1])
    return _ASK


_EXPERT_WARM_START = {"source": "expert", "steps": 20, "examples_per_step": 16, "learning_rate": 5e-4}

BANK_CALLS = Task(
    name="bank-calls",
    description="A bank's phone agent takes a whole call: it gets the caller's code, verifies it, "
    "calls the right tool and confirms.",
    simulator=CallSimulator,
    train=_scenarios("train", 540),  # Every training wording in every manner.
    validation=_scenarios("validation", 36),
    held_out=_scenarios("held_out", 168),  # No two have the same wording.
    identity=_identity,
    max_turns=7,  # One more than the longest call needs.
    prompt=_prompt,
    state_prompt=_state_prompt,
    legal_replies=lambda _: _LEGAL_REPLIES,
    parse=_parse,
    suspicion=partial(suspicion_by_contract, CallAction),
    is_complete=has_json_object,
    rewards={"format": _format_reward, "environment": environment_reward},
    step_reward_weight=1.0,
    success=_success,
    columns=_columns,
    random_reply=_random_reply,
    junk_reply=lambda *_: _reply(say=NONSENSE),
    empty_reply=lambda *_: _reply(say=""),
    expert=_expert,
    expert_needs_own_environment=True,
    presets={
        "cpu": {
            "model": CPU_MODEL,
            "steps": 40,
            # It learns from rewards alone, with no warm start. docs/guides/learning.md explains it.
            "rollouts": {"constrained": True, "prompt": "state", "credit": "state", "exploration": 0.6},
            "grpo": {
                "prompts_per_step": 4,
                "group_size": 8,
                "updates_per_step": 3,
                "learning_rate": 5e-4,
                "schedule": "linear",
                "adam_beta1": 0.6,
                "beta": 0.0,
            },
            "sampling": {"max_reply_tokens": 24},
            "evaluation": {"validate_every": 5},
        },
        "gpu": {**GPU_PRESET, "warm_start": _EXPERT_WARM_START},
    },
)
