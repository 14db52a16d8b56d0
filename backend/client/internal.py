"""Subclasses of `Client` for pages and commands. What they add is not part of the public surface."""

from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

from rollboard.backend.client.public import Client
from rollboard.backend.client.queue import Values
from rollboard.backend.core.episodes import JsonObject, Message, Split
from rollboard.backend.core.errors import NotFound
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.core.zip_files import stream_zip
from rollboard.backend.schemas.comparisons import PolicyName
from rollboard.backend.schemas.exports import Export
from rollboard.backend.schemas.inspector import Overview, Preview, Proposal, Session, Trial
from rollboard.backend.schemas.judging import JudgeReport
from rollboard.backend.schemas.playground import Chat
from rollboard.backend.schemas.runs import ImportedRun
from rollboard.backend.schemas.tasks import TaskInfo, TasksFolder
from rollboard.backend.schemas.tokens import ActionOdds, TokenView


class InspectorClient(Client):
    """`Client` with the internal routes: the inspector's sessions, and cheap look-ups for pages."""

    def known_tasks(self) -> list[TaskInfo]:
        """Return the tasks, without waiting for files that are still being imported."""
        return self._call(list[TaskInfo], "GET", "/tasks", wait=False)

    def store_version(self) -> str:
        """Return a string that changes whenever anything is stored. It costs the runner no query."""
        return self._call(str, "GET", "/inspector/store-version")

    def scenario_names(self, run: str, split: Split) -> list[str]:
        return self._call(list[str], "GET", "/inspector/scenario-names", run=run, split=split)

    def policy_names(self, runs: Sequence[str]) -> list[PolicyName]:
        """Return the policies that `compare` would score, without scoring them."""
        return self._call(list[PolicyName], "GET", "/inspector/policy-names", run=list(runs))

    def tasks_folder(self) -> TasksFolder:
        return self._call(TasksFolder, "GET", "/inspector/tasks-folder")

    def task_info(self, values: Values) -> TaskInfo:
        return self._call(TaskInfo, "POST", "/inspector/task", values)

    def has_dataset(self, path: str) -> bool:
        return self._call(bool, "GET", "/inspector/datasets", file=valid_utf8(path))

    def upload_dataset(self, file: IO[bytes], file_name: str) -> str:
        """Have the runner keep a dataset, and return its path there."""
        return self._upload(str, "/inspector/datasets", file, file=valid_utf8(file_name))

    def overview(self, values: Values) -> Overview:
        """Describe the server that these settings name, with the task drafted from it."""
        return self._call(Overview, "POST", "/inspector/overview", values)

    def change_token(self, url: str, token: str | None, values: Values | None = None) -> None:
        """Save a server's token on the runner or, with None, forget it. With `values`, only if it works."""
        self._request("POST", "/inspector/token", {"url": url, "token": token, "values": values})

    def preview(self, values: Values, observation: JsonObject, session: str | None = None) -> Preview:
        """Return the prompt that these settings give in `session` or, without one, for `observation`."""
        body = {"values": values, "observation": {} if session else observation, "session": session}
        return self._call(Preview, "POST", "/inspector/preview", body)

    def count_tokens(self, values: Values, messages: list[Message]) -> Preview:
        """Return these messages as a preview, for their length in the tokens of these settings' model."""
        return self._call(Preview, "POST", "/inspector/preview", {"values": values, "messages": messages})

    def trial(self, values: Values, moves: Sequence[str] = (), **options: Any) -> Trial:
        """Play some moves of one case in any kind of task. `options` are those of `TrialRequest`."""
        body = {"values": values, "moves": list(moves), **options}
        return self._call(Trial, "POST", "/inspector/trial", body)

    def propose(self, values: Values, server: str, api_key_variable: str | None = None) -> Proposal:
        """Have the model on `server` propose a URL task's definition, which the preflight then checks."""
        body = {"values": values, "server": server, "api_key_variable": api_key_variable}
        return self._call(Proposal, "POST", "/inspector/proposal", body)

    def measure_judge(self, values: Values, cases: int) -> JudgeReport:
        return self._call(JudgeReport, "POST", "/inspector/judge", {"values": values, "cases": cases})

    def start_session(
        self, values: Values, reset: JsonObject | None, seed: int, policies: Sequence[str] = ()
    ) -> Session:
        """Begin an episode to play by hand. Poll `session` until its `working_on` is None."""
        body = {"values": values, "reset": reset, "seed": seed, "policies": list(policies)}
        return self._call(Session, "POST", "/inspector/sessions", body)

    def session(self, session: str) -> Session:
        return self._call(Session, "GET", f"/inspector/sessions/{session}")

    def step(
        self, session: str, values: Values, move: JsonObject | str, own_values: Values | None = None
    ) -> Session:
        """Begin a step in a session. `move` is an action, or the name of the policy that is to choose one."""
        body = {
            "values": values,
            "policy" if isinstance(move, str) else "action": move,
            "own_values": own_values,
        }
        return self._call(Session, "POST", f"/inspector/sessions/{session}/step", body)

    def save_session(self, session: str) -> int:
        """Store a session's episode, and return its id."""
        return self._call(int, "POST", f"/inspector/sessions/{session}/save")

    def close_session(self, session: str) -> None:
        self._request("DELETE", f"/inspector/sessions/{session}")

    def start_chat(
        self, run: str, policies: Sequence[str], message: str | None = None, episode: int | None = None
    ) -> Chat:
        """Send a message to each policy, or have each play an episode's case. Poll `chat` for the replies."""
        body = {"run": run, "policies": list(policies), "message": message, "episode": episode}
        return self._call(Chat, "POST", "/inspector/chats", body)

    def chat(self, chat: str) -> Chat:
        return self._call(Chat, "GET", _chat_path(chat))

    def send_message(self, chat: str, message: str) -> Chat:
        return self._call(Chat, "POST", f"{_chat_path(chat)}/messages", {"message": message})

    def stop_chat(self, chat: str) -> None:
        self._request("POST", f"{_chat_path(chat)}/stop")

    def save_chat(self, chat: str) -> list[int]:
        """Store each policy's side of a conversation, and return the episodes' ids."""
        return self._call(list[int], "POST", f"{_chat_path(chat)}/save")

    def tokens(
        self,
        episodes: Sequence[int],
        policy: str | None = None,
        against: str | None = None,
        turn: int | None = None,
    ) -> TokenView:
        body = {"episodes": list(episodes), "policy": policy, "against": against, "turn": turn}
        return self._call(TokenView, "POST", "/inspector/tokens", body)

    def follow(self, episode: int, turn: int) -> ActionOdds:
        """Return the odds of one turn's legal replies under the base and each of its run's checkpoints."""
        return self._call(ActionOdds, "POST", "/inspector/follow", {"episode": episode, "turn": turn})


def _chat_path(chat: str) -> str:
    if not (chat.isascii() and chat.isalnum()):  # It may come from a link.
        raise NotFound("This link names no conversation.")
    return f"/inspector/chats/{chat}"


def archive_name(export: Export) -> str:
    """Return the name of an export's zip file, without a suffix, and of the folder in it."""
    return f"{export.run_id}-{export.name}"


class ArchiveClient(InspectorClient):
    """The dashboard's client. It adds uploads and downloads as streams, since a browser gives no paths."""

    def import_upload(
        self, file: IO[bytes], file_name: str, columns: Mapping[str, str] | None = None
    ) -> list[ImportedRun]:
        return self._import(file, file_name, None, columns)

    def read_column_names(self, file: IO[bytes]) -> list[str]:
        """Upload a table, and return its column names."""
        return self._upload(list[str], "/inspector/columns", file)

    def run_as_zip(self, run: str, checkpoints: bool) -> Iterator[bytes]:
        return self._stream_archive(run, checkpoints)

    def export_as_zip(self, export: Export) -> Iterator[bytes]:
        return stream_zip(
            (f"{archive_name(export)}/{file.name}", self._stream_export_file(export, file))
            for file in export.files
        )
