"""`rollboard.Client`, the typed client for the runner's API. Pages and commands go through it too."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote
from zipfile import BadZipFile

from pydantic import BaseModel

from rollboard.backend.client.exchange import ExchangeClient
from rollboard.backend.client.queue import QueueClient
from rollboard.backend.client.transport import run_path
from rollboard.backend.config.outside_spec import AnySpec
from rollboard.backend.core.episodes import Split
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.files import staging_folder
from rollboard.backend.schemas.comparisons import CaseChange, Comparison, RunDifferences
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.exports import Export, ExportFile
from rollboard.backend.schemas.replay import Groups, Rerun, ScenarioPoint
from rollboard.backend.schemas.runs import EpisodeSummary, Metrics, Run, RunSummary, StoredEpisode
from rollboard.backend.schemas.tasks import TaskInfo

if TYPE_CHECKING:
    from pandas import DataFrame

    from rollboard.backend.schemas.curves import RunCurves

_POLL_SECONDS = 0.5


class Client(QueueClient, ExchangeClient):
    """A client for a Rollboard runner: start runs, follow them and read their results.

        with Client() as client:
            run = client.wait(client.submit({"task": "bank", "steps": 20}))
            for pair in client.compare([run.id]).pairs:
                print(pair.summary)

    A runner must be up: start one with `rollboard serve` or `rollboard runner`. Leaving the `with` block
    closes the connections, and runs go on.

    A `run` argument is a run's id, or its name if that is unique. `values` and `changes` are settings, nested
    as in a spec file. Results are snapshots: call again to see a change.

    Any method may raise `BadInput` if the request is refused, its subclass `NotFound` for an unknown run,
    sweep or episode, or `RunnerUnreachable`. All are kinds of `RollboardError`, with a message for the user.
    """

    def tasks(self) -> list[TaskInfo]:
        """Return the bundled tasks and those in the tasks folder, waiting a while for files to load."""
        return self._call(list[TaskInfo], "GET", "/tasks")

    def check(self, values: Mapping[str, Any]) -> AnySpec:
        """Validate settings and return the complete spec that `submit` would queue. Nothing is queued.

        Raises `BadInput`, naming the setting, if they are not valid.
        """
        spec: AnySpec = self._call(AnySpec, "POST", "/specs/check", body=values)  # type: ignore[arg-type]
        return spec

    def preflight(self, values: Mapping[str, Any]) -> Preflight:
        """Test the server that these settings name, such as `{"task": URL}`, as a run would use it.

        No model is loaded. The result's `ok`, `can_train` and `findings` say what was found.
        """
        return self._call(Preflight, "POST", "/preflight", body=values)

    def runs(self, search: str = "", limit: int = 1000, archived: bool = False) -> list[RunSummary]:
        """Return up to `limit` runs, newest first.

        Each word of `search` must occur in the id, name, status, task, model, tags, note or sweep. With
        `archived`, the archived runs are listed instead.
        """
        return self._call(
            list[RunSummary], "GET", "/runs", search=search, limit=limit, archived=archived or None
        )

    def run(self, run: str) -> Run:
        """Return a run's current state, with its spec, provenance, alerts and checkpoints."""
        return self._call(Run, "GET", run_path(run))

    def wait(self, run: str | Run, *, timeout: float | None = None) -> Run:
        """Return the run once it has finished, whether it succeeded or not.

        Raises TimeoutError after `timeout` seconds. The run goes on then, and after an interrupt too.
        """
        reference, started = run.id if isinstance(run, Run) else run, time.monotonic()
        while not (found := self.run(reference)).is_finished:
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"Run {found.id} is still {found.status} after {timeout:g} s.")
            time.sleep(_POLL_SECONDS)
        return found

    def metrics(self, run: str, names: Sequence[str] | None = None) -> Metrics:
        """Return a run's metrics as `{name: [(step, value), ...]}`: all of them, or those in `names`.

        `curves` is faster for many points.
        """
        return self._call(Metrics, "GET", f"{run_path(run)}/metrics", name=names)

    def curves(
        self, runs: Sequence[str], names: Sequence[str] | None = None, after: Sequence[str] | None = None
    ) -> "list[RunCurves]":
        """Return metrics as NumPy arrays, with one `RunCurves` for each run, in order.

        To follow live runs, pass each one's last `cursor` in `after`. Only the points written since then are
        sent, and `RunCurves.updated` merges them in.
        """
        from rollboard.backend.schemas.curves import unpack  # NumPy would slow every command's start.

        wanted = {"run": list(runs), "name": names and list(names), "after": after and list(after)}
        content = self._request("GET", "/curves", **wanted).content
        try:
            return unpack(content)
        except (ValueError, KeyError, EOFError, BadZipFile):
            raise RollboardError(f"{self.url} did not answer as this version of Rollboard does.") from None

    def metrics_frame(self, run: str, names: Sequence[str] | None = None) -> "DataFrame":
        """Return a run's metrics as a pandas DataFrame, indexed by step, with a column for each metric."""
        from rollboard.backend.integrations.export.metric_files import metrics_table

        frame: DataFrame = metrics_table(self.curves([run], names)[0].curves).to_pandas()
        return frame.set_index("step")

    def runs_frame(self, search: str = "", limit: int = 1000, archived: bool = False) -> "DataFrame":
        """Return what `runs` does as a pandas DataFrame, indexed by id."""
        runs = self.runs(search, limit, archived)
        return _to_frame(runs, RunSummary, {"progress", "reward_sparkline", "checkpoints"})

    def episodes_frame(self, run: str, split: Split = "held_out", step: int | None = None) -> "DataFrame":
        """Return what `episodes` does as a pandas DataFrame, indexed by id.

        Each part of the reward has a column `rewards.NAME`. An unscored episode's rewards are NaN.
        """
        frame = _to_frame(self.episodes(run, split, step), EpisodeSummary, {"transcript"})
        return frame.astype({"reward": float, "advantage": float, "success": "boolean"})

    def log(self, run: str) -> str:
        """Return the end of the log of a run's job."""
        return self._request("GET", f"{run_path(run)}/log").text

    def episodes(self, run: str, split: Split = "held_out", step: int | None = None) -> list[EpisodeSummary]:
        """Return summaries of a run's episodes in one split, at every step or only at `step`.

        A summary has no turns. Pass its `id` to `episode` for those.
        """
        return self._call(list[EpisodeSummary], "GET", f"{run_path(run)}/episodes", split=split, step=step)

    def episode(self, episode: int) -> StoredEpisode:
        """Return the episode with that id, with all its turns."""
        return self._call(StoredEpisode, "GET", f"/episodes/{episode}", packed=True)

    def compare(self, runs: Sequence[str], policies: Sequence[str] = ()) -> Comparison:
        """Score the policies that these runs evaluated on held-out cases, and test every pair.

        `policies` limits it to some: "trained" means that policy of every run and, among several runs,
        "RUN_ID:trained" that of one. Raises `BadInput` if a run has no held-out episodes.
        """
        return self._call(Comparison, "GET", "/comparison", run=list(runs), policy=list(policies))

    def compare_cases(self, runs: Sequence[str], a: str, b: str) -> list[CaseChange]:
        """Return the cases that two policies share, with b's worst regressions first.

        `a` and `b` are policy names, as in a `Pair` from `compare(runs)`. The list is empty if either run's
        server ignores seeds.
        """
        return self._call(list[CaseChange], "GET", "/comparison/cases", run=list(runs), a=a, b=b)

    def report(
        self,
        runs: Sequence[str],
        kind: Literal["csv", "html"],
        policies: Sequence[str] = (),
        *,
        pair: tuple[str, str] | None = None,
    ) -> bytes:
        """Return what `compare` does as the content of a CSV file or of a self-contained HTML file.

        With `pair`, two policies' names, the HTML lists the cases in which the second did worse.
        """
        query: dict[str, Any] = {"run": list(runs), "policy": list(policies)}
        query |= dict(zip("ab", pair, strict=True)) if pair and kind == "html" else {}
        return self._request("GET", f"/comparison.{kind}", **query).content

    def differences(self, runs: Sequence[str]) -> RunDifferences:
        """Return the settings, versions and prompts in which these runs differ."""
        return self._call(RunDifferences, "GET", "/differences", run=list(runs))

    def groups(self, run: str, **query: Any) -> Groups:
        """Return a page of a run's groups in which some episode meets every filter.

        The filters are `split` ("train" by default), `step`, `last_step`, `scenario`, `text`, `min_reward`,
        `max_reward` and `only`, a list from "invalid", "cut_off", "unscored", "success", "failure" and
        "tied". `offset` and `limit` choose the page.
        """
        return self._call(Groups, "GET", f"{run_path(run)}/groups", **query)

    def scenario_curves(
        self, run: str, split: Split = "train", first_step: int = 0
    ) -> dict[str, list[ScenarioPoint]]:
        """Return each scenario's mean reward and success rate by step, from `first_step` on."""
        path = f"{run_path(run)}/scenarios"
        return self._call(dict[str, list[ScenarioPoint]], "GET", path, split=split, first_step=first_step)

    def episodes_as_jsonl(self, run: str, split: Split = "held_out", step: int | None = None) -> bytes:
        """Return a run's episodes with all their turns, as the content of a JSON Lines file."""
        return self._request("GET", f"{run_path(run)}/episodes.jsonl", split=split, step=step).content

    def fork(
        self,
        episode: int,
        turn: int,
        *,
        replies: Sequence[str] = (),
        policy: str | None = None,
        endpoint: str | None = None,
    ) -> StoredEpisode:
        """Play a stored episode differently from `turn` on, and return the new episode, which is stored too.

        The turns before `turn` (counted from 1) are replayed on the live environment. Then `replies` are
        played, and then `policy` finishes the episode; give either or both. `endpoint` names a server to use
        instead of the run's own.
        """
        body = {"turn": turn, "replies": list(replies), "policy": policy, "endpoint": endpoint}
        return self._call(StoredEpisode, "POST", f"/episodes/{episode}/forks", body=body, packed=True)

    def delete_episode(self, episode: int) -> None:
        """Delete a fork or a saved session. A run's own episodes go only with the run."""
        self._request("DELETE", f"/episodes/{episode}")

    def rerun(self, episodes: Sequence[int], *, endpoint: str | None = None) -> list[Rerun]:
        """Check whether an environment has changed, by sending it stored actions and comparing its answers.

        `episodes` are ids from one run. `endpoint` names a server to use instead of the run's own.
        """
        body = {"episodes": list(episodes), "endpoint": endpoint}
        return self._call(list[Rerun], "POST", "/reruns", body=body)

    def export(
        self,
        run: str,
        checkpoint: str = "trained",
        *,
        merged: bool = False,
        hub: str | None = None,
        public: bool = False,
    ) -> Export:
        """Start exporting a checkpoint with its tokenizer and a model card, and return without waiting.

        `merged` merges a LoRA adapter into its base model. `hub` names a repository to upload to, which is
        private unless `public` is set. Poll `exports` until it `is_finished`; `download_export` then fetches
        its files.
        """
        body = {"checkpoint": checkpoint, "merged": merged, "hub": hub, "public": public}
        return self._call(Export, "POST", f"{run_path(run)}/exports", body=body)

    def exports(self, run: str) -> list[Export]:
        """Return a run's exports, finished or not."""
        return self._call(list[Export], "GET", f"{run_path(run)}/exports")

    def download_export(self, export: Export, folder: str | os.PathLike[str]) -> None:
        """Copy an export's files to a new or empty folder: all of them or, on a failure, none.

        Raises `BadInput` if the export has no files yet.
        """
        if not export.files:
            raise BadInput(f"{export.name} has no files to download: its status is {export.status}.")
        with staging_folder(Path(folder)) as draft:
            for file in export.files:
                with (draft / file.name).open("wb") as written:
                    written.writelines(self._stream_export_file(export, file))

    def _stream_export_file(self, export: Export, file: ExportFile) -> Iterator[bytes]:
        path, size = f"{run_path(export.run_id)}/exports/{quote(export.name)}/{quote(file.name)}", 0
        for chunk in self._stream(path):
            size += len(chunk)
            yield chunk
        if size != file.size:
            raise RollboardError(f"{file.name} has changed on the runner. Export again.")


def _to_frame(records: Sequence[BaseModel], kind: type[BaseModel], exclude: set[str]) -> "DataFrame":
    import pandas as pd  # It would slow every command's start.

    if not records:
        columns = [name for name in kind.model_fields if name not in exclude]
        return pd.DataFrame(columns=columns).set_index("id")
    return pd.json_normalize([each.model_dump(exclude=exclude) for each in records]).set_index("id")
