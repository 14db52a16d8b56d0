"""Choices of how a URL task is played, which training and evaluation share. See `choosing`."""

import json
import math
import re
from typing import Any

from rollboard.backend.config.compact import compact
from rollboard.backend.config.definition import MAX_SYSTEM_CHARACTERS, TaskDefinition, prompt_fields
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.task import Ungradable
from rollboard.backend.envs.url import defaults, prompting
from rollboard.backend.envs.url.constraints import LegalReplies, enumerate_actions
from rollboard.backend.envs.url.drafting import draft_system_prompt
from rollboard.backend.envs.url.plan import Plan
from rollboard.backend.schemas.action_schema import ActionSchema, find_listed_values, parse_schema

_ONLY_EXAMPLES = re.compile(r"e\.g|example|such as|\blike\b|\betc\b|\.\.\.", re.IGNORECASE)
_TURN_LIMIT = re.compile(
    r"max_(episode_)?(steps|turns|moves)|(step|turn|move)_(limit|budget)|"
    r"(steps|turns|moves)_(remaining|left)|remaining_(steps|turns|moves)"
)
_ENDED_SHARE = 0.9
_SAMPLE = 8


def choose_constraint(plan: Plan) -> None:
    spec = plan.spec
    if (
        spec.kind == "train"
        and spec.compute.vllm != "off"
        and (spec.sampling.top_p < 1 or spec.sampling.top_k)
    ):
        reason = "vLLM cannot sample under one with top-p or top-k."
        return plan.choose("Constraint", {"rollouts.constrained": False}, reason)
    if plan.definition.parser_function:
        return plan.choose("Constraint", {"rollouts.constrained": False}, "Your parser reads the replies.")
    if any("://" in policy for policy in spec.evaluation.policies):
        return plan.choose("Constraint", {"rollouts.constrained": False}, "A policy's server may ignore one.")
    actions, source = _find_fixed_actions(plan)
    legal = LegalReplies(plan.space, actions or plan.definition.actions)
    counts = [len(legal.listed(each)) for each in plan.observations]
    unlisted = [each for each, count in zip(plan.observations, counts, strict=True) if not count]
    try:
        problems = [legal.constraint(each).find_problem() for each in unlisted[:_SAMPLE]]
    except Ungradable:
        problems = ["it names no field"]
    if problem := next(filter(None, problems), None):
        reason = f"The action's schema cannot be enforced: {problem.rstrip('.')}."
        return plan.choose("Constraint", {"rollouts.constrained": False}, reason)
    if not any(counts):
        reason = "The actions cannot be listed, so replies are held to the action's schema."
    elif not legal.user_actions and any(map(plan.space.legal_actions, plan.observations)):
        reason = f"Replies are held to the actions that each observation lists, at most {max(counts)} so far"
        reason += ", and to the schema where it lists none." if unlisted else "."
    else:
        source = source or ("you listed" if legal.user_actions else "the schema allows")
        reason = f"Replies are held to the {max(counts)} actions that {source}."
    listing = {"definition.actions": actions} if actions else {}
    return plan.choose("Constraint", {"rollouts.constrained": True, **listing}, reason)


def _find_fixed_actions(plan: Plan) -> tuple[list[JsonObject], str]:
    """Return a list for every turn, and its source, where neither the schema nor each observation has one."""
    legal = LegalReplies(plan.space, plan.definition.actions)
    if "definition.actions" in plan.given or all(map(legal.listed, plan.observations)):
        return [], ""
    offered = [legal.listed(each) for each in plan.observations if plan.space.legal_actions(each)]
    if offered:
        is_fixed = all(each == offered[0] for each in offered) and len(offered[0]) <= 1000
        return (list(offered[0]), "some observations list") if is_fixed and offered[0] else ([], "")
    described = enumerate_actions([_with_described_values(kind) for kind in legal.kinds])
    is_few = 0 < len(described) <= defaults.MAX_EXPLORED_ACTIONS
    return (described, "the schema's descriptions name") if is_few else ([], "")


def _with_described_values(schema: ActionSchema) -> ActionSchema:
    """Take the values that a description lists for the only ones, unless it calls them examples."""
    text = schema.description if find_listed_values(schema, schema.description) else schema.docstring
    values = [] if _ONLY_EXAMPLES.search(text) else find_listed_values(schema, text)
    fields = {name: _with_described_values(each) for name, each in schema.properties.items()}
    return schema.model_copy(update={"choices": schema.choices or values, "properties": fields})


def _declared_fields(plan: Plan) -> list[str]:
    return list(parse_schema(plan.report.description.schemas.get("observation", {})).properties)


def _shown_fields(plan: Plan, definition: TaskDefinition) -> list[str]:
    """Return the fields that reach the prompt, with those that the schema has and random play did not see."""
    last = [each.observation for each in plan.episodes]
    names = dict.fromkeys(
        name for each in (*plan.observations, *last, _declared_fields(plan)) for name in each
    )
    return prompt_fields(definition, names)


def choose_prompt(plan: Plan) -> None:
    if not plan.episodes or plan.definition.prompt_function:
        return
    sparse = prompting.find_sparse(plan.episodes, _shown_fields(plan, plan.definition))
    template = prompting.write_template(sparse)
    # A user's own template may name any field, and a tool may answer with fields that it has not yet shown.
    if plan.given.get("definition.template", template) == template and not plan.report.description.tools:
        _choose_fields(plan)
    reason = "Numbers, lists and grids are written without padding"
    reason += f", and {', '.join(sparse)} by the places that are not 0." if sparse else "."
    plan.choose("Rendering", {"definition.template": template}, reason)


def _choose_fields(plan: Plan) -> None:
    fields = _shown_fields(plan, plan.definition.model_copy(update={"fields": None}))
    needless = prompting.find_needless(plan.episodes, fields, all(plan.legal_actions()))
    kept = prompting.order_fields(plan.episodes, [name for name in fields if name not in needless])
    if kept == fields or any(name != name.strip() for name in kept):  # A spec strips its names.
        return
    if needless:
        left_out = "; ".join(f"{name} {why}" for name, why in needless.items())
        plan.choose("Fields", {"definition.fields": kept}, f"Left out: {left_out}.")
    elif _declared_fields(plan):  # Otherwise a list could miss a field that comes only with good play.
        reason = "Fields that seldom change go first, so that prompts share a prefix and run faster."
        plan.choose("Fields", {"definition.fields": kept}, reason)


def choose_history(plan: Plan) -> None:
    if not plan.episodes:
        reason = "No episode could be played, so the prompt keeps its usual form."
        return plan.choose("History", {"definition.history": plan.definition.history}, reason)
    fields = _shown_fields(plan, plan.definition)
    turns, reason = prompting.find_history(plan.episodes, fields)
    plan.choose("History", {"definition.history": turns}, reason)
    return None


def choose_system_prompt(plan: Plan) -> None:
    """Write the draft out, where it holds something that only play could show."""
    definition, description = plan.definition, plan.report.description
    if not plan.episodes:
        return
    fields = _shown_fields(plan, definition)
    openings = {} if definition.history else prompting.find_openings(plan.episodes, fields)
    lines = [draft_system_prompt(definition, description, plan.spec.rollouts.constrained)]
    reasons = (
        ["The server accepted its example."] if lines[0].endswith(f"Example: {description.example}") else []
    )
    if fixed := {name: values[0] for name, values in openings.items() if len(values) == 1 and values[0]}:
        lines += ["Every episode begins with:", *(f"{k}: {compact(v)}" for k, v in fixed.items())]
        reasons.append(f"It states the first value of {', '.join(fixed)}, which is the same in every case.")
    if reasons:
        system = "\n".join(lines)[:MAX_SYSTEM_CHARACTERS]
        plan.choose("System prompt", {"definition.system": system}, " ".join(reasons))


def choose_repeats(plan: Plan) -> None:
    definition = plan.definition
    is_own_template = not any(each.topic == "Rendering" for each in plan.choices)
    if is_own_template:  # It may name any field.
        return
    system = definition.system or draft_system_prompt(definition, plan.report.description, True)
    fields = _shown_fields(plan, definition)
    if names := prompting.find_repeated(plan.episodes, fields, system, definition.history > 0):
        reason = f"The prompt would hold the same text of {', '.join(names)} several times."
        plan.choose("Repeats", {"definition.shown_once": names}, reason)


def _stated_turn_limit(plan: Plan) -> tuple[int, str] | None:
    """Return the highest limit that the server states at a reset, and the field that states it."""
    starts = [plan.state, plan.report.description.first_observation]
    starts += [each.first_observation for each in plan.episodes]
    parts = [part for each in starts for part in (each, *(each or {}).values()) if isinstance(part, dict)]
    stated = [
        (value, name)
        for part in parts
        for name, value in part.items()
        if _TURN_LIMIT.fullmatch(name) and type(value) is int and value > 0
    ]
    longest = max((len(each.accepted_turns) for each in plan.episodes), default=0)
    return max(stated) if stated and max(stated)[0] >= longest else None


def choose_turn_limit(plan: Plan) -> None:
    if plan.spec.rollouts.max_turns:
        return
    if (stated := _stated_turn_limit(plan)) and stated[0] <= defaults.MAX_STATED_TURNS:
        reason = f"The server states it in {stated[1]}."
        plan.choose("Turn limit", {"definition.max_turns": stated[0]}, reason)
        return
    cut = [len(each.turns) for each in plan.episodes if each.stop_reason == "turn_limit"]
    ended = [len(each.turns) for each in plan.episodes if each.stop_reason == "done"]
    if ended and len(ended) >= _ENDED_SHARE * len(ended + cut):
        limit = min(max(2 * max(ended), defaults.MIN_TURNS), defaults.MAX_TURNS)
        reason = f"Random episodes ended by turn {max(ended)}, and better play may last longer."
    else:
        limit = defaults.ENDLESS_TURNS
        reason = "No random episode was seen to end."
        if cut:
            reason = f"{len(cut)} of {len(ended + cut)} random episodes had not ended by turn {max(cut)}."
    plan.choose("Turn limit", {"definition.max_turns": limit}, reason)


def choose_reply_length(plan: Plan) -> None:
    if all(listed := plan.legal_actions()):
        replies = {json.dumps(action, ensure_ascii=False) for each in listed for action in each}
        longest = max(len(each.encode(errors="replace")) for each in replies)
        # No token is shorter than a byte. An observation may yet list a longer action.
        tokens = longest if all(each == listed[0] for each in listed) else 2 * longest
        reason = f"The longest legal reply had {longest} bytes, and the constraint ends each one."
        plan.choose("Reply length", {"sampling.max_reply_tokens": tokens + 8}, reason)


def choose_episode_tokens(plan: Plan) -> None:
    prompts = [prompt for each in plan.episodes[:_SAMPLE] for prompt in plan.prompts(each)]
    texts = {"".join(message["content"] for message in prompt) for prompt in prompts}
    longest = max((len(prompting.split_tokens(text)) for text in texts), default=0)
    needed = 2 * plan.turn_limit * (longest + plan.spec.sampling.max_reply_tokens)
    if needed > plan.spec.rollouts.max_trajectory_tokens:
        settings: dict[str, Any] = {"rollouts.max_trajectory_tokens": 2 ** math.ceil(math.log2(needed))}
        plan.choose("Episode tokens", settings, "Fewer could end an episode before its turn limit.")


def choose_invalid_penalty(plan: Plan) -> None:
    definition = plan.definition
    totals = [
        sum(definition.reward_weight * (turn.reward or 0) - definition.turn_penalty for turn in turns)
        for turns in (each.turns[: plan.turn_limit] for each in plan.episodes)
    ]
    if (worst := min(totals, default=0)) < -definition.invalid_penalty:
        reason = f"Random play earned as little as {worst:.3g}, and giving up must not pay better."
        plan.choose("Invalid action", {"definition.invalid_penalty": math.ceil(round(-worst, 6))}, reason)
