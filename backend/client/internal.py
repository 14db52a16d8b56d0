"""The client that pages and commands use: the public one, and the inspector's routes."""

from collections.abc import Mapping, Sequence
from typing import Any

from rollboard.backend.client.public import Client
from rollboard.backend.core.episodes import JsonObject, Split
from rollboard.backend.schemas.inspector import Overview, Preview, Session
from rollboard.backend.schemas.runs import PolicyName, TaskInfo, TasksFolder

Values = Mapping[str, Any]


class InspectorClient(Client):
    def known_tasks(self) -> list[TaskInfo]:
        """Without waiting for files that are still being imported."""
        return self._call(list[TaskInfo], "GET", "/tasks", wait=False)

    def store_version(self) -> str:
        """It changes whenever anything is stored, and costs the runner no query."""
        return self._call(str, "GET", "/inspector/store-version")

    def scenario_names(self, run: str, split: Split) -> list[str]:
        return self._call(list[str], "GET", "/inspector/scenario-names", run=run, split=split)

    def policy_names(self, runs: Sequence[str]) -> list[PolicyName]:
        """Those that `compare` would score."""
        return self._call(list[PolicyName], "GET", "/inspector/policy-names", run=list(runs))

    def tasks_folder(self) -> TasksFolder:
        return self._call(TasksFolder, "GET", "/inspector/tasks-folder")

    def task_info(self, values: Values) -> TaskInfo:
        return self._call(TaskInfo, "POST", "/inspector/task", values)

    def overview(self, values: Values) -> Overview:
        return self._call(Overview, "POST", "/inspector/overview", values)

    def change_token(self, url: str, token: str | None) -> None:
        self._request("POST", "/inspector/token", {"url": url, "token": token})

    def preview(self, values: Values, observation: JsonObject, session: str | None = None) -> Preview:
        body = {"values": values, "observation": {} if session else observation, "session": session}
        return self._call(Preview, "POST", "/inspector/preview", body)

    def start_session(self, values: Values, reset: JsonObject | None, seed: int) -> Session:
        return self._call(
            Session, "POST", "/inspector/sessions", {"values": values, "reset": reset, "seed": seed}
        )

    def session(self, session: str) -> Session:
        return self._call(Session, "GET", f"/inspector/sessions/{session}")

    def step(self, session: str, values: Values, move: JsonObject | str) -> Session:
        """A move is an action, or the name of the policy that is to choose one."""
        body = {"values": values, "policy" if isinstance(move, str) else "action": move}
        return self._call(Session, "POST", f"/inspector/sessions/{session}/step", body)

    def save_session(self, session: str) -> int:
        return self._call(int, "POST", f"/inspector/sessions/{session}/save")

    def close_session(self, session: str) -> None:
        self._request("DELETE", f"/inspector/sessions/{session}")
