"""The `audit` Task: its scenarios, prompt, parser, rewards and presets."""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.constraints import Constraint, object_schema
from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.reasoning import THINK_END, THINK_START
from rollboard.backend.envs.environment import InvalidAction
from rollboard.backend.envs.parsing import has_json_object, require_json_object
from rollboard.backend.envs.presets import CPU_MODEL, GPU_PRESET
from rollboard.backend.envs.task import NONSENSE, Splits, Task
from rollboard.backend.envs.tasks.audit.cases import DECISIONS, CaseRequest, make_case, tier_for
from rollboard.backend.envs.tasks.audit.expert import decide
from rollboard.backend.envs.tasks.audit.prompt import find_citations, find_ids, format_case
from rollboard.backend.envs.tasks.audit.retrieval import Retriever
from rollboard.backend.envs.tasks.audit.simulator import AuditAction, AuditObservation, AuditSimulator
from rollboard.backend.envs.tasks.common import CaseSplit, environment_reward, suspicion_by_contract

_INVALID_REWARD = -1.0
# The short keys that the model writes, and the action fields that they stand for.
_WIRE_NAMES = {"action": "action_type", "target": "target_id", "rule": "regulation_citation"}


def _reply(*values: str) -> str:
    return json.dumps(dict(zip(_WIRE_NAMES, values, strict=True)), separators=(",", ":"))


_INSTRUCTIONS = f"""You audit a bank account. Find the transaction that a regulation covers, if there is one.
Reply with JSON: {_reply("ACTION", "ID", "ID")}
action is FLAG, REQUEST_INFO or APPROVE.
target is the transaction's id, or the account's id if you approve.
rule is the regulation's id."""


def _scenarios(split: CaseSplit, count: int) -> list[Scenario]:
    return [
        Scenario(name=tier_for(seed), seed=seed, reset_arguments={"split": split}) for seed in range(count)
    ]


def _identity(scenario: Scenario) -> str:
    return repr(make_case(CaseRequest.model_validate({**scenario.reset_arguments, "seed": scenario.seed})))


def _prompt(episode: Episode, background: Callable[[str], str] | None = None) -> list[Message]:
    case = format_case(episode.observation)
    text = f"Background:\n{background(case)}\n\n{case}" if background else case
    return [Message(role="system", content=_INSTRUCTIONS), Message(role="user", content=text)]


def _parse(reply: str) -> JsonObject:
    """Parse a reply with short or full keys. Nothing is filled in or guessed."""
    found, action = require_json_object(reply), JsonObject()
    for short, name in _WIRE_NAMES.items():
        given = [found[key] for key in (short, name) if key in found]
        if not given or not isinstance(given[0], str):
            raise InvalidAction(f'The reply needs "{short}", as a string.')
        if given[0] != given[-1]:
            raise InvalidAction(f'The reply\'s "{short}" and "{name}" disagree.')
        action[name] = given[0]
    if action["action_type"] not in DECISIONS:
        raise InvalidAction(f'The reply\'s "action" must be one of {", ".join(DECISIONS)}.')
    return action


def _stable_part(observation: JsonObject) -> JsonObject:
    return {name: value for name, value in observation.items() if name in AuditObservation.model_fields}


def _fields_right(episode: Episode) -> dict[str, bool] | None:
    """Return which fields were right, or None if the server does not say. Ours does, from the reset on."""
    if not isinstance(verdicts := episode.observation.get("fields_right"), dict):
        return None
    return {short: verdicts.get(name) is True for short, name in _WIRE_NAMES.items()}


def _success(episode: Episode) -> bool | None:
    right = _fields_right(episode)
    return None if right is None else all(right.values())


def _columns(episode: Episode) -> dict[str, float]:
    return {f"right_{name}": is_right for name, is_right in (_fields_right(episode) or {}).items()}


def _options(observation: JsonObject) -> tuple[Sequence[str], Sequence[str], Sequence[str]]:
    """The decisions, the ids and the regulations that a reply may name."""
    targets = list(find_ids([observation.get("transactions"), observation.get("account_metadata")]))
    citations = find_citations(observation.get("retrieved_regs"))
    return DECISIONS, targets or ["none"], citations or ["none"]


def _random_reply(observation: JsonObject, rng: random.Random) -> str:
    return _reply(*map(rng.choice, _options(observation)))


def _legal_replies(observation: JsonObject) -> Constraint:
    fields = {
        name: {"enum": list(values)} for name, values in zip(_WIRE_NAMES, _options(observation), strict=True)
    }
    return Constraint.fitting(object_schema(fields), is_compact=True)


def _reasoned_reply(observation: JsonObject) -> str:
    finding = decide(observation)
    return f"{THINK_START}{finding.working}{THINK_END}\n\n{_reply(*finding.answer)}"


def _configure(spec: RunSpec, splits: Splits | None) -> Task:
    if spec.server is not None and (spec.rollouts.max_turns or 1) > 1:
        raise BadInput(
            "rollouts.max_turns: leave it out. After the first step an audit server may grade a case "
            "that the policy has not seen."
        )
    task = replace(AUDIT, expert=_reasoned_reply) if spec.rollouts.reasoning_tokens else AUDIT
    if splits is None and spec.dataset.source is None:
        return task
    # A group asks about one case many times.
    background = lru_cache(1024)(Retriever(splits or {}).retrieve)
    return replace(task, prompt=partial(_prompt, background=background))


AUDIT: Task = Task(
    name="audit",
    description="A compliance auditor reads an account's transactions and the regulations, then flags a "
    "transaction, asks about one or approves the account, with a citation.",
    simulator=AuditSimulator,
    train=_scenarios("train", 540),
    validation=_scenarios("validation", 24),
    held_out=_scenarios("held_out", 162),
    identity=_identity,
    max_turns=1,
    state_fields=("current_tier",),
    prompt=_prompt,
    legal_replies=_legal_replies,
    parse=_parse,
    suspicion=partial(suspicion_by_contract, AuditAction),
    stable_part=_stable_part,
    is_complete=has_json_object,
    rewards={
        "format": lambda episode: _INVALID_REWARD if episode.outcome == "invalid" else 0.0,
        "environment": environment_reward,
    },
    success=_success,
    columns=_columns,
    random_reply=_random_reply,
    junk_reply=lambda *_: _reply("FLAG", NONSENSE, NONSENSE),
    empty_reply=lambda *_: _reply("APPROVE", "", ""),
    expert=lambda observation: _reply(*decide(observation).answer),
    expert_needs_own_environment=True,
    modes=("episodes",),
    presets={
        "cpu": {
            "model": CPU_MODEL,
            "steps": 8,
            # A small model cannot match and decide in one token. It can if it writes each check out first.
            "rollouts": {"constrained": True, "reasoning_tokens": 56, "credit": "state"},
            "grpo": {
                "prompts_per_step": 6,
                "group_size": 4,
                "learning_rate": 2e-5,
                "schedule": "linear",
                "beta": 0.0,
            },
            "sampling": {"max_reply_tokens": 32},
            "warm_start": {"source": "expert", "steps": 100, "examples_per_step": 8, "learning_rate": 1e-3},
            "evaluation": {"validate_every": 4},
        },
        "gpu": {
            **GPU_PRESET,
            # The warm-up is 10 of the 200 steps.
            "grpo": {"group_size": 2, "learning_rate": 5e-6, "warmup_fraction": 0.05, "checkpoint_every": 25},
            "warm_start": {"source": "none"},
        },
    },
    dataset="optional",
    configure=_configure,
)
