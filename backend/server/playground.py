"""The runner's side of the playground and the token view. One child process holds the models."""

import secrets
import subprocess
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from rollboard.backend.config.outside_spec import parse_stored_spec, require_run_spec
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episode_secrets import without_secrets
from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.core.home import Home
from rollboard.backend.core.processes import Worker, WorkerExited
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.schemas.events import PlayedEpisode
from rollboard.backend.schemas.playground import Chat, ChatStart, Column, Player, WorkerOrder
from rollboard.backend.schemas.replay import ForkRequest
from rollboard.backend.schemas.runs import StoredEpisode
from rollboard.backend.schemas.tokens import (
    MAX_TURNS,
    ActionOdds,
    FollowRequest,
    TokensRequest,
    TokenView,
    TurnTokens,
)
from rollboard.backend.server.admission.catalog import Catalog
from rollboard.backend.server.admission.resolve import locate_policy
from rollboard.backend.server.admission.run_names import to_run_id
from rollboard.backend.server.queries.lookup import find_episode, find_run
from rollboard.backend.server.scheduling.ingest import episode_row
from rollboard.storage import endpoints, episodes, runs
from rollboard.storage.database import Database, Row

IDLE_SECONDS = 300.0
MAX_CHATS, MAX_MESSAGES = 32, 100
MAX_FOLLOWED = 12
_ANSWER_SECONDS = 600.0  # For one policy's reply or episode, or one token view.
_NO_REWARD = "A typed conversation has no environment to grade it."


@dataclass
class _Conversation:
    chat: Chat
    order: WorkerOrder  # With all of its players.
    is_stopped: bool = False


class Playground:
    """Holds conversations in memory, the oldest giving way. Orders take turns in the process."""

    def __init__(self, home: Home, database: Database, catalog: Catalog) -> None:
        self._home, self._database, self._catalog = home, database, catalog
        module = "rollboard.backend.training.jobs.playground"
        self._worker = Worker(module, cwd=home.path, stderr=subprocess.DEVNULL)
        self._conversations = OrderedDict[str, _Conversation]()
        self._lock, self._turn = threading.Lock(), threading.Lock()
        self._answering: _Conversation | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """End the process whenever it is idle, which unloads its models, and at the end."""
        done = threading.Event()

        def unload_when_idle() -> None:
            while not done.wait(min(5.0, IDLE_SECONDS)):
                self._worker.stop_if_idle(IDLE_SECONDS)

        threading.Thread(target=unload_when_idle, name="playground-sweep", daemon=True).start()
        try:
            yield
        finally:
            done.set()
            for conversation in self._conversations.copy().values():
                conversation.is_stopped = True
            self._worker.stop()

    def start(self, request: ChatStart) -> Chat:
        if (request.message is None) == (request.episode is None):
            raise BadInput("Give either a message to send, or an episode whose case is to be played.")
        with self._database.reading() as connection:
            run = find_run(connection, request.run)
            stored = find_episode(connection, request.episode or self._any_episode(connection, run))
            if stored.run_id != run["id"]:
                raise BadInput(f"episode: it belongs to run {stored.run_id}.")
            names = list(dict.fromkeys(request.policies)) or self._usual_policies(connection, run)
            order = self._order(connection, run, [stored], names)
        order.fork = ForkRequest(turn=1)  # Played anew, which an agent's question can be too.
        columns = [Column(policy=name) for name in names]
        chat = Chat(id=secrets.token_hex(8), run=run["id"], messages=[], columns=columns, is_busy=False)
        with self._lock:
            while len(self._conversations) >= MAX_CHATS:
                self._conversations.popitem(last=False)[1].is_stopped = True
            conversation = self._conversations[chat.id] = _Conversation(chat, order)
        return self._begin(conversation, request.message)

    def chat(self, chat: str) -> Chat:
        conversation = self._find(chat)
        with self._lock:
            return conversation.chat.model_copy(update={"columns": [*conversation.chat.columns]})

    def send(self, chat: str, message: str) -> Chat:
        if not (conversation := self._find(chat)).chat.messages:
            raise BadInput("This conversation is a played case. Start another to type a message.")
        if len(conversation.chat.messages) >= MAX_MESSAGES:
            raise BadInput(f"A conversation holds at most {MAX_MESSAGES} messages. Start another.")
        return self._begin(conversation, message)

    def stop(self, chat: str) -> None:
        with self._lock:
            (conversation := self._find(chat)).is_stopped = True
            if self._answering is conversation:
                self._worker.stop()

    def save(self, chat: str) -> list[int]:
        """Store each policy's side with the run, apart from its comparisons. Return the episodes' ids."""
        conversation = self._find(chat)
        with self._lock:
            if (found := conversation.chat).is_busy:
                raise BadInput("Wait until every policy has answered.")
            played = [
                (each.policy, each.episode) for each in found.columns if each.episode and each.episode.turns
            ]
            if not played:
                raise BadInput("There is nothing to save: no policy has answered.")
            found.saved = found.saved or self._store(found, played)
            return found.saved

    def tokens(self, request: TokensRequest) -> TokenView:
        with self._database.reading() as connection:
            stored = [find_episode(connection, each) for each in dict.fromkeys(request.episodes)]
            if len({each.run_id for each in stored}) > 1:
                raise BadInput("episodes: they must belong to one run.")
            run = find_run(connection, stored[0].run_id)
            saved = self._checkpoints(connection, run)
            played = stored[0].policy.partition("+")[0]
            is_model = played in ("base", *saved, *run["sources"]) and len({e.policy for e in stored}) == 1
            policy = request.policy or (played if is_model else self._usual_policies(connection, run)[-1])
            usual = "warm-start" if "warm-start" in saved and policy != "warm-start" else "base"
            names = list(dict.fromkeys([policy, request.against or usual]))
            order = self._order(connection, run, stored, names)
        turns = _scored_turns(stored, request.turn)
        found = self._score(order, turns[:MAX_TURNS])
        against = names[1] if len(names) > 1 else None
        return TokenView(policy=policy, against=against, turns=found, turns_left_out=len(turns) - len(found))

    def follow(self, request: FollowRequest) -> ActionOdds:
        with self._database.reading() as connection:
            stored = find_episode(connection, request.episode)
            run = find_run(connection, stored.run_id)
            saved = self._checkpoints(connection, run)
            spread = [
                saved[each * (len(saved) - 1) // (MAX_FOLLOWED - 1)] for each in range(MAX_FOLLOWED) if saved
            ]
            order = self._order(connection, run, [stored], list(dict.fromkeys(["base", *spread])))
        (turn,) = self._score(order, _scored_turns([stored], request.turn))
        if turn.actions is None:
            raise BadInput("This turn's legal replies are not a short list, so there are none to follow.")
        return turn.actions

    def _score(self, order: WorkerOrder, turns: list[tuple[int, int]]) -> list[TurnTokens]:
        if scripted := [each.name for each in order.players if each.source is None]:
            raise BadInput(f"{scripted[0]} is no model on the runner, so it has no probabilities to show.")
        with self._turn:
            return [
                TurnTokens(**each) for each in self._ask("tokens", order.model_copy(update={"turns": turns}))
            ]

    def _begin(self, conversation: _Conversation, message: str | None) -> Chat:
        with self._lock:
            if (chat := conversation.chat).is_busy:
                raise BadInput("The policies are still answering. Wait, or stop them.")
            chat.messages = [*chat.messages, *([valid_utf8(message)] if message else [])]
            chat.is_busy, chat.saved, conversation.is_stopped = True, [], False
            chat.columns = [
                each.model_copy(update={"status": "Waiting", "problem": None}) for each in chat.columns
            ]
        threading.Thread(
            target=self._answer_all, args=(conversation,), name="playground", daemon=True
        ).start()
        return self.chat(chat.id)

    def _answer_all(self, conversation: _Conversation) -> None:
        try:
            for place in range(len(conversation.chat.columns)):
                self._answer(conversation, place)
        finally:
            with self._lock:
                conversation.chat.is_busy = False

    def _answer(self, conversation: _Conversation, place: int) -> None:
        chat = conversation.chat

        def update(fields: dict[str, Any]) -> None:
            if isinstance(episode := fields.get("episode"), dict):
                fields |= {"episode": without_secrets(Episode(**episode)), "prompt": [], "text": ""}
            with self._lock:
                chat.columns[place] = chat.columns[place].model_copy(update=fields)

        own = {"players": [conversation.order.players[place]], "earlier": chat.columns[place].episode}
        order = conversation.order.model_copy(update=own | {"message": next(reversed(chat.messages), None)})
        try:
            with self._turn:
                self._answering = conversation
                if conversation.is_stopped:
                    raise BadInput("Stopped.")
                update({"status": "Starting"})
                episode = self._ask("say" if chat.messages else "play", order, update)
                update({"episode": episode, "heard": [*chat.columns[place].heard, *chat.messages[-1:]]})
        except BadInput as error:
            update({"problem": "Stopped." if conversation.is_stopped else str(error)})
        finally:
            self._answering = None if self._answering is conversation else self._answering
            update({"status": None})

    def _ask(self, do: str, order: WorkerOrder, on_event: Callable[[Any], None] = lambda _: None) -> Any:
        (timer := threading.Timer(_ANSWER_SECONDS, self._worker.stop)).daemon = True
        timer.start()
        try:
            answer = self._worker.ask({"do": do, "order": order.model_dump(mode="json")}, on_event)
        except (OSError, WorkerExited):
            cause = (
                f"it took over {_ANSWER_SECONDS:.0f} s"
                if timer.finished.is_set()
                else "memory may have run out"
            )
            answer = {"error": f"The playground's process ended: {cause}."}
        finally:
            timer.cancel()
        if "error" in answer:
            raise BadInput(answer["error"])
        return answer["result"]

    def _store(self, chat: Chat, played: Sequence[tuple[str, Episode]]) -> list[int]:
        with self._database.writing() as connection:
            run = find_run(connection, chat.run)
            where = {"run": run["number"], "attempt": run["attempt"], "split": "inspector", "step": 0}
            rows = []
            for policy, episode in played:
                if episode.stop_reason is None:  # Its empty rewards would pass for a score of 0.
                    episode = episode.model_copy(
                        update={"error": _NO_REWARD if chat.messages else "Stopped."}
                    )
                rows.append(where | {"policy": policy} | episode_row(PlayedEpisode(episode=episode)))
            return list(episodes.add(connection, rows))

    def _order(
        self, connection: Connection, run: Row, stored: Sequence[StoredEpisode], names: Sequence[str]
    ) -> WorkerOrder:
        spec = require_run_spec(parse_stored_spec(run["spec"]), "Rollboard has none of its policies")
        return WorkerOrder(
            run=run["id"],
            spec=spec,
            home=self._home.path,
            preflight=endpoints.preflight(connection, run["number"]),
            has_moved=False,
            episodes={each.id: each.episode for each in stored},
            players=[self._locate(connection, run, spec, name) for name in names],
        )

    def _locate(self, connection: Connection, run: Row, spec: RunSpec, name: str) -> Player:
        reference = f"{run['id']}:{name}" if name in self._checkpoints(connection, run) else name
        reference = to_run_id(reference, connection, self._home)
        source = locate_policy(reference, spec, connection, self._home, self._catalog)
        # The base as the run had it, which its adapters name too.
        is_own_base = source == run["provenance"].get("model")
        return Player(
            name=name,
            source=source,
            revision=run["provenance"].get("model_revision") if is_own_base else None,
        )

    def _checkpoints(self, connection: Connection, run: Row) -> list[str]:
        saved = sorted(
            runs.list_checkpoints(connection, run["number"]),
            key=lambda e: (e["name"] == "trained", e["step"]),
        )
        return [each["name"] for each in saved]

    def _usual_policies(self, connection: Connection, run: Row) -> list[str]:
        if evaluated := run["spec"].get("evaluation", {}).get("policies"):
            return list(evaluated[:2])
        return ["base", *self._checkpoints(connection, run)[-1:]]

    def _any_episode(self, connection: Connection, run: Row) -> int:
        """Return one of the run's episodes, whose first observation a typed message is put into."""
        if (found := episodes.first_played(connection, run["number"])) is None:
            raise BadInput(f"Run {run['id']} has played no episode yet, so its prompt is not known.")
        return found

    def _find(self, chat: str) -> _Conversation:
        if (conversation := self._conversations.get(chat)) is None:
            raise NotFound("This conversation has ended, or the runner was restarted. Start another.")
        return conversation


def _scored_turns(stored: Sequence[StoredEpisode], only: int | None) -> list[tuple[int, int]]:
    """Return the turns that have a prompt, which a move by hand or by a script lacks."""
    turns = [
        (each.id, number)
        for each in stored
        for number, turn in enumerate(each.episode.turns, start=1)
        if turn.prompt and only in (None, number)
    ]
    if not turns:
        raise BadInput("No turn with a prompt was stored" + (f" as turn {only}." if only else "."))
    return turns
