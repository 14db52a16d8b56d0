"""Building a task's prompts from observations that a caller or a person gives, outside any rollout."""

from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import Request
from rollboard.backend.envs.data.questions import QuestionSimulator
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.runner import next_request


def asks_questions(task: Task) -> bool:
    """Whether a case is a prompt and nothing more, so that an observation is `{"prompt": ...}`."""
    return task.simulator is QuestionSimulator


def observe(
    task: Task, episode: Episode | None, observation: JsonObject, reward: float | None = None
) -> Episode:
    """Return a copy of the episode whose last turn led to this observation, or a new one that begins so."""
    if episode is None or not episode.turns:
        arguments = observation if asks_questions(task) else {}
        return Episode(
            scenario=Scenario(name="typed", seed=0, reset_arguments=arguments), first_observation=observation
        )
    *earlier, last = episode.turns
    answered = last.model_copy(update={"observation": observation, "reward": reward})
    return episode.model_copy(update={"turns": [*earlier, answered]})


def request_after(task: Task, episode: Episode) -> Request:
    """Return the next request. In a task of one turn, each observation stands alone. Raises BadInput."""
    is_alone = task.max_turns == 1 or asks_questions(task)
    asked = observe(task, None, episode.observation) if is_alone else episode.model_copy()
    if (request := next_request(task, asked)) is None:
        raise BadInput(asked.error)
    return request


def hear(task: Task, sample: Episode, earlier: Episode | None, text: str) -> tuple[Episode, Request]:
    """Go on with a conversation as if the environment had said `text`, in an observation like `sample`'s.

    The text replaces the longest one that the prompt's last message quotes. If that quotes none, as where an
    observation is all numbers, the text replaces the whole message.
    """
    if asks_questions(task):
        episode = observe(task, earlier, {"prompt": text})
        return episode, request_after(task, episode)
    like = sample.first_observation or {}
    usual = request_after(task, observe(task, None, like))
    quoted = [
        (len(value), name)
        for name, value in like.items()
        if isinstance(value, str) and value.strip() and value.strip() in usual.messages[-1]["content"]
    ]
    if quoted:
        episode = observe(task, earlier, like | {max(quoted)[1]: text})
        return episode, request_after(task, episode)
    before = usual.messages[:-1]
    if earlier and earlier.turns and task.max_turns > 1:
        before = [*earlier.turns[-1].prompt, Message(role="assistant", content=earlier.turns[-1].reply.text)]
    messages = [*before, Message(role="user", content=text)]
    return observe(task, earlier, {"text": text}), Request(messages, like, constraint=usual.constraint)
