"""The playground's process: it holds models on the CPU, plays conversations and scores stored replies.

Each request is a line of JSON on stdin. Lines of events follow on stdout, and then one with the answer.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.crashes import crash_report
from rollboard.backend.core.episodes import Episode, Reply, Turn
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.core.policy import Policy, PolicyFailure, Request
from rollboard.backend.envs.environment import InvalidAction
from rollboard.backend.envs.task import Task, Ungradable
from rollboard.backend.rollouts import dialogue
from rollboard.backend.rollouts.grading import grade_all
from rollboard.backend.rollouts.runner import next_request, play_reply, start_episode
from rollboard.backend.rollouts.sessions.pool import Batch
from rollboard.backend.rollouts.sessions.retrying_env import RetryingEnv
from rollboard.backend.schemas.playground import Player, WorkerOrder
from rollboard.backend.schemas.tokens import ActionOdds, TurnTokens
from rollboard.backend.training.jobs.forks import load_player, open_runner
from rollboard.backend.training.jobs.judges import add_judge
from rollboard.backend.training.jobs.process import prepare_process, reserve_stdout
from rollboard.backend.training.jobs.tasks import load_task, load_url_task

if TYPE_CHECKING:
    from rollboard.backend.training.models.loading import LoadedModel

FEW_REPLIES = 12
_TASKS_KEPT = 4

Report = Callable[..., None]  # Takes the fields of a `Column` that have changed.


class Playground:
    """Answers orders. Models and tasks stay loaded between them."""

    def __init__(self, report: Report) -> None:
        from rollboard.backend.training.models.shelf import ModelShelf

        self._report, self._shelf = report, ModelShelf()
        self._tasks: dict[str, Task] = {}

    def say(self, order: WorkerOrder) -> object:
        """Have the player answer a typed message, and return the conversation."""
        task, (sample,) = self._task(order), order.episodes.values()
        episode, request = dialogue.hear(task, sample, order.earlier, order.message or "")
        with self._policy(order, task) as policy:
            if isinstance(reply := self._ask(policy, request), PolicyFailure):
                raise BadInput(reply.cause)
        turn = Turn(prompt=request.messages, reply=reply)
        try:
            turn.action = task.read_action(reply.text)
        except InvalidAction as error:
            turn.invalid_reason = str(error)
        return episode.model_copy(update={"turns": [*episode.turns, turn]}).model_dump(mode="json")

    def play(self, order: WorkerOrder) -> object:
        """Have the player play a stored episode's case on the live environment, and return the episode."""
        (stored,) = order.episodes.values()
        episode = Episode(scenario=stored.scenario.model_copy(update={"prefix": [], "state_hash": None}))
        tokens = order.spec.rollouts.max_trajectory_tokens
        with (
            open_runner(order, self._task(order)) as runner,
            self._policy(order, task := runner.task) as policy,
            closing(RetryingEnv(task, Batch(runner.pool))) as env,
        ):
            self._report(status="Resetting")
            start_episode(env, episode)
            while episode.stop_reason is None and (request := next_request(task, episode, 0, tokens)):
                self._report(episode=episode.model_dump(mode="json"))
                play_reply(task, env, episode, request, self._ask(policy, request))
        self._report(status="Grading")
        grade_all(add_judge(task, order.spec), [episode])
        return episode.model_dump(mode="json")

    def tokens(self, order: WorkerOrder) -> object:
        """Score the turns by the first player, against the second, with the odds under each."""
        from rollboard.backend.training.models.token_view import TokenReader

        task, views = self._task(order), dict[tuple[int, int], TurnTokens]()
        for place, player in enumerate(order.players):
            with self._model(order, player) as model:
                reader = TokenReader(model)
                for number, at in order.turns:
                    turn, held, legal = _turn_at(task, order.episodes[number], at)
                    tokens = reader.read(turn.prompt, turn.reply, held) if place < 2 else []
                    odds = ActionOdds(replies=legal, probabilities={}) if legal else None
                    asked = turn.prompt[-1]["content"]
                    own = TurnTokens(episode=number, turn=at, asked=asked, tokens=tokens, actions=odds)
                    view = views.setdefault((number, at), own)
                    if place == 1 and [each.text for each in tokens] == [each.text for each in view.tokens]:
                        for token, other in zip(view.tokens, tokens, strict=True):
                            token.log_probability_against = other.log_probability
                    if view.actions:
                        chances = [reader.probability(turn.prompt, each, held) for each in legal]
                        view.actions.probabilities[player.name] = chances
        return [each.model_dump(mode="json") for each in views.values()]

    def _ask(self, policy: Policy, request: Request) -> Reply | PolicyFailure:
        self._report(status="Writing", prompt=request.messages, text="")
        return policy.reply([request])[0]

    def _task(self, order: WorkerOrder) -> Task:
        if order.run not in self._tasks:
            spec, home = order.spec, Home(order.home)
            self._report(status="Loading the task")
            if len(self._tasks) == _TASKS_KEPT:
                del self._tasks[next(iter(self._tasks))]
            if spec.definition and order.preflight:
                self._tasks[order.run] = load_url_task(spec, home, order.preflight)
            else:
                self._tasks[order.run] = load_task(spec, home)
        return self._tasks[order.run]

    @contextmanager
    def _model(self, order: WorkerOrder, player: Player) -> Iterator["LoadedModel"]:
        # On the CPU, since a GPU's memory belongs to the runs, and in float32 for exact figures.
        compute = ComputeSettings(device="cpu", dtype="float32", quantization=order.spec.compute.quantization)
        arguments = order.spec.sampling.chat_template_kwargs
        self._report(status="Loading the model")
        with self._shelf.use(player.source or "", compute, arguments, player.revision) as model:
            yield model

    @contextmanager
    def _policy(self, order: WorkerOrder, task: Task) -> Iterator[Policy]:
        from rollboard.backend.training.models.policy import ModelPolicy

        (player,) = order.players
        if player.source is None:
            yield load_player(order.spec, Home(order.home), task, player.name, None)
            return
        with self._model(order, player) as model:
            yield ModelPolicy(
                model,
                order.spec.sampling,
                task.is_complete,
                greedy=True,
                on_text=lambda _, text: self._report(text=text),
            )


def _turn_at(task: Task, episode: Episode, number: int) -> tuple[Turn, Constraint | None, list[str]]:
    """Return a turn, the constraint that it was played under, and its legal replies if they are few."""
    before = episode.model_copy(update={"turns": episode.turns[: number - 1]}).observation
    try:
        held = task.constraint(before) if task.constraint else None
        legal = held or (task.legal_replies(before) if task.legal_replies else None)
    except (KeyError, Ungradable):
        held = legal = None
    is_few = legal and 1 < len(legal.choices) <= FEW_REPLIES and not legal.reasoning_tokens
    return episode.turns[number - 1], held, list(legal.choices) if legal and is_few else []


def main() -> None:
    prepare_process()
    answers = reserve_stdout()

    def send(message: dict[str, Any]) -> None:
        print(json.dumps(message), file=answers, flush=True)

    playground = Playground(lambda **fields: send({"event": fields}))
    for line in sys.stdin:
        request = json.loads(line)
        try:
            send({"result": getattr(playground, request["do"])(WorkerOrder(**request["order"]))})
        except RollboardError as error:
            send({"error": str(error)})
        except Exception as error:  # noqa: BLE001 - whatever stops a model from loading is for the user to read.
            send({"error": crash_report("The playground", error)})


if __name__ == "__main__":
    main()
