"""The public classes with which a file in the tasks folder declares a task."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Row = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """Base of the three kinds of task.

    Assign an instance to a module-level NAME in FILE.py, and the task is called `FILE:NAME`. `settings` are
    run settings, dotted or nested, that apply on top of both presets. Any function that a declaration is
    given may be `async`.
    """

    description: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class DatasetTask(Declaration):
    """A single-turn task: rows with a `prompt`, graded by TRL-style reward functions.

        task = DatasetTask(rows=[{"prompt": "2 + 2?", "answer": "4"}, ...], reward_funcs=is_correct)

    `rows` is a list of dicts, a `datasets` split or a DataFrame. A prompt is text or a list of messages.
    Without `held_out`, a tenth of the rows are held out. If every row has a text `solution`, that is the
    expert's reply.

    As in GRPOTrainer, a reward function takes `prompts`, `completions` and every other column as keywords,
    and returns a list with a number for each completion. If it returns anything else, raises or runs past
    `code_timeout_seconds`, the case is left unscored. Async ones run concurrently. `success` is called the
    same way, and a value above 0 is a success; without it, no success is reported.

    Functions also get `completion_ids`, `trainer_state` (`global_step` and `max_steps` only), `log_metric`
    and `log_extra`: its numbers become the episode's counts, and its text is shown beside the reply, for up
    to 32 names of 4,000 characters. Completions include the reasoning, or only `<think>` if that was cut off.
    After a failure each case is tried again alone. `None` for some of a case's replies leaves those unscored,
    where TRL would count 0; `None` for all means that the function does not apply. In evaluation a case has
    one reply, so a grader that fails should raise.

    There may be 500,000 rows. A further twentieth validate, and each of the two splits has at most 500.
    """

    rows: Iterable[Row]
    held_out: Iterable[Row] | None = None
    reward_funcs: Callable[..., Any] | Sequence[Callable[..., Any]]
    reward_weights: Sequence[float] | None = None
    success: Callable[..., Any] | None = None


@dataclass(frozen=True, kw_only=True)
class AgentTask(Declaration):
    """A task in which your own program runs the loop and calls the policy.

    `agent(base_url, row)` is called once for each episode. `base_url` is an OpenAI-compatible server for the
    policy, which it may call up to `max_turns` times. It returns a reward for the last call, a list with a
    reward for each call, or `{"reward": ..., "success": ...}`. If it raises, the episode is left unscored.

    `rows` and `held_out` are as in `DatasetTask`, but need no `prompt`. Rewards are discounted at 0.9 from
    call to call, unless `settings` has another `rollouts.turn_discount`.

    The server takes any key and model name, and its URL holds a secret that is never stored. It honours
    `max_tokens` and up to 16 `stop` texts, and ignores the other sampling fields. `tools`, `tool_choice` and
    `response_format` are asked for in the prompt and never enforced. Calls in `<tool_call>` tags, or in the
    form of Llama, Mistral, LFM2 or Gemma 4, come back as `tool_calls`, and reasoning as `reasoning_content`.
    A stream arrives all at once. `n` above 1, `logprobs`, images and bodies over 8 MiB are refused.

    Calls are answered in batches, which wait 2 s for slower programs and can take minutes on a CPU: give your
    client a long time-out. A call past a limit gets status 400, with `context_length_exceeded` or
    `turn_limit_exceeded`, and the program may still return a reward. The episode is unscored if the program
    made no call, its last was refused for its form, it left a reply unread, or it was silent for
    `rollouts.agent_timeout_seconds`.
    """

    rows: Iterable[Row]
    held_out: Iterable[Row] | None = None
    agent: Callable[[str, Row], Any]
    max_turns: int = 32


@dataclass(frozen=True)
class Step:
    """What an environment's `step` returns for one reply.

    `observation` is the text that the policy sees next, and `done` ends the episode. The episode's reward is
    the sum over its steps, and its success is that of the last step: neither `done` nor a high reward implies
    it. A field of another type, such as `done="False"`, leaves the episode unscored.
    """

    observation: str
    reward: float = 0.0
    done: bool = False
    success: bool = False


@dataclass(frozen=True, kw_only=True)
class EnvironmentTask(Declaration):
    """A multi-turn task, played against a Python class that takes and returns text.

    Each episode calls `environment()` for an instance of its own, which has `reset(seed) -> str`,
    `step(reply) -> Step` and, optionally, `close()`. A seed must always give the same case. The prompt is
    `system`, then the whole conversation so far.

    If `step` raises `InvalidAction`, the episode ends and loses `invalid_penalty`; any other exception leaves
    it unscored. Set `has_success=False` if no step ever sets `success`, or every episode counts as a failure.
    `expert(messages)` returns a good reply, for the warm start and as a baseline.

    `legal_replies` is what `rollouts.constrained` holds a model to: a list, or a function from the latest
    observation to one, of at most 4,096 replies. The policy `random` and exploration draw from it.
    """

    environment: Callable[[], Any]
    system: str = ""
    max_turns: int = 10
    train_seeds: Iterable[int] = range(256)
    validation_seeds: Iterable[int] = range(1_000_000, 1_000_016)
    held_out_seeds: Iterable[int] = range(2_000_000, 2_000_064)
    invalid_penalty: float = 1.0
    has_success: bool = True
    expert: Callable[..., str] | None = None
    legal_replies: Sequence[str] | Callable[[str], Sequence[str]] | None = None
