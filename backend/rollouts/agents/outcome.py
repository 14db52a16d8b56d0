"""Running an agent program, and turning its result into its episode's outcome."""

from dataclasses import dataclass

from rollboard.backend.core.crashes import crash_report
from rollboard.backend.core.episodes import Scenario, StopReason
from rollboard.backend.core.external_values import MAX_REWARD
from rollboard.backend.core.secrets import redact_secrets
from rollboard.backend.envs.task import Agent, AgentResult
from rollboard.backend.rollouts.agents.addresses import hide_secrets
from rollboard.backend.rollouts.agents.conversation import GAVE_UP, Conversation

_MAX_TRACEBACK_CHARACTERS = 4000  # A client library's frames are many.


@dataclass(frozen=True)
class AgentFailure:
    """An agent crashed, went silent, or returned something other than a usable `AgentResult`."""

    cause: str


def run_agent(agent: Agent, base_url: str, scenario: Scenario) -> AgentResult | AgentFailure:
    """Call the agent and validate its result. Whatever it raises is returned as an `AgentFailure`."""
    try:
        # A copy, because a group's episodes share the scenario and its key is its content.
        return _validate_result(agent(base_url, scenario.model_copy(deep=True)))
    except BaseException as error:  # noqa: BLE001  SystemExit would end the thread without a word.
        return AgentFailure(crash_report("The agent", error, _hide_all_secrets, _MAX_TRACEBACK_CHARACTERS))


def finish_episode(conversation: Conversation, result: AgentResult | AgentFailure) -> None:
    """Record the agent's rewards and success, or leave the episode unscored if they are not the policy's.

    A single reward goes to the last turn. The sum is the reward term `agent`.
    """
    episode, halt = conversation.episode, conversation.halt
    if problem := _find_problem(conversation, result):
        episode.mark_unscored(problem[0], hide_secrets(problem[1]))
    elif isinstance(result, AgentResult):
        episode.stop_reason, episode.success = halt.reason if halt else "done", result.success
        for turn, reward in zip(reversed(episode.turns), reversed(result.rewards), strict=False):
            turn.reward = reward
        if result.rewards:
            episode.rewards["agent"], episode.step_reward_weight = sum(result.rewards), 1.0


def _find_problem(
    conversation: Conversation, result: AgentResult | AgentFailure
) -> tuple[StopReason, str] | None:
    halt, calls = conversation.halt, len(conversation.episode.turns)
    if halt is not None and halt.reason in ("policy_error", "agent_error"):
        return halt.reason, halt.cause
    if halt is not None and not calls:  # Its first prompt did not fit.
        return "policy_error", halt.cause
    if isinstance(result, AgentFailure):
        return "agent_error", f"{halt.cause} {result.cause}" if halt else result.cause
    if halt is None and conversation.is_owed_a_reply:
        return "agent_error", GAVE_UP
    if not calls:
        hint = f" A request was refused: {conversation.last_refusal}" if conversation.last_refusal else ""
        return "agent_error", f"The agent made no call to the policy, so its score is not the policy's.{hint}"
    if conversation.was_last_call_refused:
        cause = f"The agent's last call was refused, so it has no score. {conversation.last_refusal}"
        return "agent_error", cause
    if len(result.rewards) not in (0, 1, calls):
        return "agent_error", (
            f"The agent returned {len(result.rewards)} rewards, and had {calls} calls answered. "
            "Return one reward, or one for each call."
        )
    return None


def _validate_result(result: object) -> AgentResult | AgentFailure:
    if not isinstance(result, AgentResult):
        return AgentFailure(f"The agent returned {type(result).__name__}, and not an AgentResult.")
    try:
        # NumPy's numbers pass, and digits in a string do not.
        rewards = [each.__float__() for each in result.rewards]
    except (AttributeError, TypeError, OverflowError):
        return AgentFailure("The agent's rewards are not a list of numbers.")
    if wrong := [each for each in rewards if not abs(each) <= MAX_REWARD]:  # NaN fails this too.
        return AgentFailure(f"The agent's reward {wrong[0]} is not a number within ±{MAX_REWARD:g}.")
    if result.success not in (None, True, False):
        return AgentFailure("The agent's success is not True, False or None.")
    return AgentResult(rewards, None if result.success is None else bool(result.success))


def _hide_all_secrets(text: str) -> str:
    return redact_secrets(hide_secrets(text))
