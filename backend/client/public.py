"""A typed client for the runner's API. Pages and commands use nothing else."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote
from zipfile import BadZipFile

from pydantic import BaseModel

from rollboard.backend.client.exchange import ExchangeClient
from rollboard.backend.client.queue import QueueClient
from rollboard.backend.client.transport import path_of
from rollboard.backend.config.outside_spec import AnySpec
from rollboard.backend.core.episodes import Split
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.files import filling
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.exports import Export, ExportFile
from rollboard.backend.schemas.replay import Groups, Rerun, ScenarioPoint
from rollboard.backend.schemas.runs import (
    CaseChange,
    Comparison,
    EpisodeSummary,
    Metrics,
    Run,
    RunDifferences,
    RunSummary,
    StoredEpisode,
    TaskInfo,
)

if TYPE_CHECKING:
    from pandas import DataFrame

    from rollboard.backend.schemas.curves import RunCurves


class Client(QueueClient, ExchangeClient):
    def tasks(self) -> list[TaskInfo]:
        return self._call(list[TaskInfo], "GET", "/tasks")

    def check(self, values: Mapping[str, Any]) -> AnySpec:
        """The whole spec that `submit` would queue."""
        spec: AnySpec = self._call(AnySpec, "POST", "/specs/check", body=values)  # type: ignore[arg-type]
        return spec

    def preflight(self, values: Mapping[str, Any]) -> Preflight:
        """Test the server that these settings name, such as `{"task": URL}`, as a run would use it."""
        return self._call(Preflight, "POST", "/preflight", body=values)

    def runs(self, search: str = "", limit: int = 1000, archived: bool = False) -> list[RunSummary]:
        return self._call(
            list[RunSummary], "GET", "/runs", search=search, limit=limit, archived=archived or None
        )

    def run(self, run: str) -> Run:
        return self._call(Run, "GET", _run_path(run))

    def metrics(self, run: str, names: Sequence[str] | None = None) -> Metrics:
        return self._call(Metrics, "GET", f"{_run_path(run)}/metrics", name=names)

    def curves(
        self, runs: Sequence[str], names: Sequence[str] | None = None, after: Sequence[str] | None = None
    ) -> "list[RunCurves]":
        """Metrics as NumPy arrays, for each run in turn. With a cursor for each, only what has come since."""
        from rollboard.backend.schemas.curves import unpack  # NumPy would slow every command's start.

        wanted = {"run": list(runs), "name": names and list(names), "after": after and list(after)}
        content = self._request("GET", "/curves", **wanted).content
        try:
            return unpack(content)
        except (ValueError, KeyError, EOFError, BadZipFile):
            raise RollboardError(f"{self.url} did not answer as this version of Rollboard does.") from None

    def metrics_frame(self, run: str, names: Sequence[str] | None = None) -> "DataFrame":
        """A column for each metric, indexed by step."""
        from rollboard.backend.integrations.export.metric_files import metrics_table

        frame: DataFrame = metrics_table(self.curves([run], names)[0].curves).to_pandas()
        return frame.set_index("step")

    def runs_frame(self, search: str = "", limit: int = 1000, archived: bool = False) -> "DataFrame":
        return _frame(
            self.runs(search, limit, archived), RunSummary, {"progress", "reward_sparkline", "checkpoints"}
        )

    def episodes_frame(self, run: str, split: Split = "held_out", step: int | None = None) -> "DataFrame":
        """With a column `rewards.NAME` for each part of the reward. An unscored episode's are NaN."""
        frame = _frame(self.episodes(run, split, step), EpisodeSummary, {"transcript"})
        return frame.astype({"reward": float, "advantage": float, "success": "boolean"})

    def log(self, run: str) -> str:
        return self._request("GET", f"{_run_path(run)}/log").text

    def episodes(self, run: str, split: Split = "held_out", step: int | None = None) -> list[EpisodeSummary]:
        return self._call(list[EpisodeSummary], "GET", f"{_run_path(run)}/episodes", split=split, step=step)

    def episode(self, episode: int) -> StoredEpisode:
        return self._call(StoredEpisode, "GET", f"/episodes/{episode}")

    def compare(self, runs: Sequence[str], policies: Sequence[str] = ()) -> Comparison:
        return self._call(Comparison, "GET", "/comparison", run=list(runs), policy=list(policies))

    def compare_cases(self, runs: Sequence[str], a: str, b: str) -> list[CaseChange]:
        """The cases that two policies share, with b's worst regressions first."""
        return self._call(list[CaseChange], "GET", "/comparison/cases", run=list(runs), a=a, b=b)

    def report(
        self, runs: Sequence[str], kind: Literal["csv", "html"], policies: Sequence[str] = ()
    ) -> bytes:
        return self._request("GET", f"/comparison.{kind}", run=list(runs), policy=list(policies)).content

    def differences(self, runs: Sequence[str]) -> RunDifferences:
        return self._call(RunDifferences, "GET", "/differences", run=list(runs))

    def groups(self, run: str, **query: Any) -> Groups:
        """Takes the route's filters, `offset` and `limit`."""
        return self._call(Groups, "GET", f"{_run_path(run)}/groups", **query)

    def scenario_curves(
        self, run: str, split: Split = "train", first_step: int = 0
    ) -> dict[str, list[ScenarioPoint]]:
        path = f"{_run_path(run)}/scenarios"
        return self._call(dict[str, list[ScenarioPoint]], "GET", path, split=split, first_step=first_step)

    def episodes_as_jsonl(self, run: str, split: Split = "held_out", step: int | None = None) -> bytes:
        return self._request("GET", f"{_run_path(run)}/episodes.jsonl", split=split, step=step).content

    def fork(
        self,
        episode: int,
        turn: int,
        *,
        replies: Sequence[str] = (),
        policy: str | None = None,
        endpoint: str | None = None,
    ) -> StoredEpisode:
        """Replay the turns before `turn`, play `replies`, then let `policy` finish. Returns the branch."""
        body = {"turn": turn, "replies": list(replies), "policy": policy, "endpoint": endpoint}
        return self._call(StoredEpisode, "POST", f"/episodes/{episode}/forks", body=body)

    def rerun(self, episodes: Sequence[int], *, endpoint: str | None = None) -> list[Rerun]:
        """Send one run's stored actions to the live environment, and compare its answers."""
        return self._call(
            list[Rerun], "POST", "/reruns", body={"episodes": list(episodes), "endpoint": endpoint}
        )

    def export(
        self,
        run: str,
        checkpoint: str = "trained",
        *,
        merged: bool = False,
        hub: str | None = None,
        public: bool = False,
    ) -> Export:
        """Start an export, and an upload if `hub` names a repository. `exports` says when it is finished."""
        body = {"checkpoint": checkpoint, "merged": merged, "hub": hub, "public": public}
        return self._call(Export, "POST", f"{_run_path(run)}/exports", body=body)

    def exports(self, run: str) -> list[Export]:
        return self._call(list[Export], "GET", f"{_run_path(run)}/exports")

    def download_export(self, export: Export, folder: str | os.PathLike[str]) -> None:
        """Copy its files to a new or empty folder: all of them, or none."""
        if not export.files:
            raise BadInput(f"{export.name} has no files to download: its status is {export.status}.")
        with filling(Path(folder)) as draft:
            for file in export.files:
                with (draft / file.name).open("wb") as written:
                    written.writelines(self._export_file(export, file))

    def _export_file(self, export: Export, file: ExportFile) -> Iterator[bytes]:
        path, size = f"{_run_path(export.run_id)}/exports/{quote(export.name)}/{quote(file.name)}", 0
        for piece in self._pieces(path):
            size += len(piece)
            yield piece
        if size != file.size:
            raise RollboardError(f"{file.name} has changed on the runner. Export again.")


def _frame(records: Sequence[BaseModel], kind: type[BaseModel], left_out: set[str]) -> "DataFrame":
    import pandas as pd  # It would slow every command's start.

    if not records:
        return pd.DataFrame(columns=[name for name in kind.model_fields if name not in left_out]).set_index(
            "id"
        )
    return pd.json_normalize([each.model_dump(exclude=left_out) for each in records]).set_index("id")


def _run_path(run: str) -> str:
    return path_of("run", run)
