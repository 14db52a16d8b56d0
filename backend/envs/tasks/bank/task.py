"""The `bank` Task: its scenarios, prompt, parser, rewards, expert and presets."""

import json
import random

from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario, Split
from rollboard.backend.envs.environment import HungUp, Refusal
from rollboard.backend.envs.parsing import has_json_object, require_json_object
from rollboard.backend.envs.presets import CPU_MODEL, FORMAT_WARM_START, GPU_PRESET
from rollboard.backend.envs.task import Suspicion, Task
from rollboard.backend.envs.tasks.bank.callers import TOOL_FOR, answer_key, load_utterances
from rollboard.backend.envs.tasks.bank.simulator import BankAction, BankSimulator
from rollboard.backend.envs.tasks.common import suspicion_by_contract

_FORMAT_REWARD = 0.25
_INSTRUCTIONS = (
    "You answer a bank's phone. Reply with JSON that calls one tool: "
    "check_balance, freeze_card or dispute_charge."
)
WORKED_EXAMPLES = {
    "What is my balance?": "check_balance",
    "I lost my card.": "freeze_card",
    "I did not make this charge.": "dispute_charge",
}


def _reply(tool: str) -> str:
    return json.dumps({"tool": tool})


def _scenarios(split: Split) -> list[Scenario]:
    """Use every utterance once. Intents are interleaved, so that the first few cases are balanced too."""
    cases = [
        Scenario(name=intent, seed=seed, reset_arguments={"intent": intent, "split": split})
        for intent in TOOL_FOR
        for seed in range(len(load_utterances(intent, split)))
    ]
    return sorted(cases, key=lambda case: case.seed)


def _prompt(episode: Episode) -> list[Message]:
    messages = [Message(role="system", content=_INSTRUCTIONS)]
    for caller, tool in WORKED_EXAMPLES.items():
        messages += [Message(role="user", content=caller), Message(role="assistant", content=_reply(tool))]
    return [*messages, Message(role="user", content=str(episode.observation["caller"]))]


def _parse(reply: str) -> JsonObject:
    return {"message": json.dumps(require_json_object(reply))}


def _suspicion(failure: Refusal | HungUp, action: JsonObject, observation: JsonObject) -> Suspicion:
    suspicion = suspicion_by_contract(BankAction, failure, action, observation)
    return "none" if suspicion == "weak" else suspicion  # A valid action is never blamed.


def _format_reward(episode: Episode) -> float:
    return -_FORMAT_REWARD if episode.outcome == "invalid" else _FORMAT_REWARD


def _environment_reward(episode: Episode) -> float:
    if episode.outcome == "invalid":
        return 0.0
    if (reward := episode.turns[-1].reward) is None:
        raise ValueError("the environment sent no reward")
    return reward


def _success(episode: Episode) -> bool:
    return episode.observation["status"] == "resolved"


def _random_reply(observation: JsonObject, rng: random.Random) -> str:
    return _reply(rng.choice(list(TOOL_FOR.values())))


def _expert(observation: JsonObject) -> str:
    if (tool := answer_key().get(str(observation["caller"]))) is None:
        raise LookupError("the expert knows only the bundled callers' wordings")
    return _reply(tool)


BANK = Task(
    name="bank",
    description="A bank's phone agent hears one sentence and must call the right tool: "
    "check a balance, freeze a card or dispute a charge.",
    simulator=BankSimulator,
    train=_scenarios("train"),
    validation=_scenarios("validation"),
    held_out=_scenarios("held_out"),
    max_turns=1,
    prompt=_prompt,
    legal_replies=lambda _: Constraint.one_of(map(_reply, TOOL_FOR.values())),
    parse=_parse,
    suspicion=_suspicion,
    is_complete=has_json_object,
    rewards={"format": _format_reward, "environment": _environment_reward},
    success=_success,
    random_reply=_random_reply,
    expert=_expert,
    expert_needs_own_environment=True,
    presets={
        "cpu": {
            "model": CPU_MODEL,
            "steps": 35,
            # With groups of 4 and a rate of 3e-4 the policy settles on one tool, and then every group ties.
            # Large groups are cheap, since equal replies are computed once.
            "grpo": {
                "group_size": 16,
                "learning_rate": 1e-4,
                "beta": 0.05,
                # Momentum goes on pushing against a tool that is already rare, until it is never tried.
                "adam_beta1": 0.6,
            },
            "sampling": {"max_reply_tokens": 12},
            "warm_start": FORMAT_WARM_START,
        },
        "gpu": GPU_PRESET,
    },
)
