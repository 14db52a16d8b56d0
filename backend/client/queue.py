"""The part of `Client` that starts, orders and looks after runs and sweeps."""

from collections.abc import Mapping, Sequence
from typing import Any

from rollboard.backend.client.transport import Transport, path_of
from rollboard.backend.schemas.queue import Host, Queue, RankedBy, Sweep, SweepSummary
from rollboard.backend.schemas.runs import Run

Values = Mapping[str, Any]


class QueueClient(Transport):
    def submit(self, values: Values, *, key: str | None = None) -> Run:
        """Queue a run. What is left out comes from the task's preset. A repeated `key` gets the same run."""
        return self._call(Run, "POST", "/runs", values, key=key)

    def stop(self, run: str) -> Run:
        return self._call(Run, "POST", f"{path_of('run', run)}/stop")

    def resume(self, run: str) -> Run:
        """Queue it again, to go on from its last whole checkpoint."""
        return self._call(Run, "POST", f"{path_of('run', run)}/resume")

    def clone(self, run: str, changes: Values | None = None, *, key: str | None = None) -> Run:
        return self._call(Run, "POST", f"{path_of('run', run)}/clones", changes or {}, key=key)

    def branch(
        self, run: str, checkpoint: str = "trained", changes: Values | None = None, *, key: str | None = None
    ) -> Run:
        """A new run with the same settings, which starts from that checkpoint's weights."""
        body = {"checkpoint": checkpoint, "changes": changes or {}}
        return self._call(Run, "POST", f"{path_of('run', run)}/branches", body, key=key)

    def edit(self, run: str, changes: Values) -> Run:
        """Change the settings of a run that has not started."""
        return self._call(Run, "PATCH", f"{path_of('run', run)}/spec", changes)

    def move(self, run: str, place: int) -> Run:
        """To that place among the waiting runs, from 1."""
        return self._call(Run, "POST", f"{path_of('run', run)}/move", place=place)

    def label(
        self,
        run: str,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
        note: str | None = None,
        archived: bool | None = None,
    ) -> Run:
        body = {"name": name, "tags": tags, "note": note, "archived": archived}
        return self._call(Run, "PATCH", path_of("run", run), body)

    def delete(self, run: str, *, confirm: str) -> None:
        """With its files, for good. `confirm` must be its id."""
        self._request("DELETE", path_of("run", run), confirm=confirm)

    def queue(self) -> Queue:
        return self._call(Queue, "GET", "/queue")

    def host(self) -> Host:
        return self._call(Host, "GET", "/host")

    def submit_sweep(self, values: Values, *, key: str | None = None) -> Sweep:
        """A run's settings, and `sweep` with `seeds` and a `grid`."""
        return self._call(Sweep, "POST", "/sweeps", values, key=key)

    def sweeps(self) -> list[SweepSummary]:
        return self._call(list[SweepSummary], "GET", "/sweeps")

    def sweep(self, sweep: str, by: RankedBy | None = None) -> Sweep:
        return self._call(Sweep, "GET", path_of("sweep", sweep), by=by)

    def stop_sweep(self, sweep: str) -> Sweep:
        return self._call(Sweep, "POST", f"{path_of('sweep', sweep)}/stop")
