"""The methods of `Client` that start and manage runs and sweeps."""

from collections.abc import Mapping, Sequence
from typing import Any

from rollboard.backend.client.transport import Transport, resource_path, run_path
from rollboard.backend.schemas.queue import Host, Queue, RankedBy, Sweep, SweepSummary
from rollboard.backend.schemas.runs import Run

Values = Mapping[str, Any]


class QueueClient(Transport):
    """The part of `Client` that starts and manages runs and sweeps."""

    def submit(self, values: Values, *, key: str | None = None) -> Run:
        """Queue a run with these settings, such as `{"task": "bank", "steps": 20}`, and return it.

        It does not wait for the run. Settings that are left out come from the task's preset. `key` makes a
        retry safe: a repeated key returns the run that it first made.
        """
        return self._call(Run, "POST", "/runs", values, key=key)

    def stop(self, run: str) -> Run:
        """Ask a run to stop, or cancel a waiting one, without waiting for its job to end.

        A run that is training saves a checkpoint first. A finished run is left as it is.
        """
        return self._call(Run, "POST", f"{run_path(run)}/stop")

    def resume(self, run: str) -> Run:
        """Queue a stopped, failed or lost run again, to go on from its last complete checkpoint."""
        return self._call(Run, "POST", f"{run_path(run)}/resume")

    def clone(self, run: str, changes: Values | None = None, *, key: str | None = None) -> Run:
        """Queue a new run with this run's settings and any `changes`. `key` is as in `submit`."""
        return self._call(Run, "POST", f"{run_path(run)}/clones", changes or {}, key=key)

    def branch(
        self, run: str, checkpoint: str = "trained", changes: Values | None = None, *, key: str | None = None
    ) -> Run:
        """Queue a new run that starts from the weights of this run's checkpoint.

        It has this run's settings without the warm start, and any `changes`. `key` is as in `submit`.
        """
        body = {"checkpoint": checkpoint, "changes": changes or {}}
        return self._call(Run, "POST", f"{run_path(run)}/branches", body, key=key)

    def edit(self, run: str, changes: Values) -> Run:
        """Change the settings of a queued run that has never started."""
        return self._call(Run, "PATCH", f"{run_path(run)}/spec", changes)

    def move(self, run: str, place: int) -> Run:
        """Move a queued run to that place among the waiting runs, counted from 1."""
        return self._call(Run, "POST", f"{run_path(run)}/move", place=place)

    def label(
        self,
        run: str,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
        note: str | None = None,
        archived: bool | None = None,
    ) -> Run:
        """Set a run's name, tags, note or archived flag. What is left out stays; `tags` replaces them all."""
        body = {"name": name, "tags": tags, "note": note, "archived": archived}
        return self._call(Run, "PATCH", run_path(run), body)

    def delete(self, run: str, *, confirm: str) -> None:
        """Delete a run and its files for good. `confirm` must be its id."""
        self._request("DELETE", run_path(run), confirm=confirm)

    def queue(self) -> Queue:
        """Return the runner's capacity, and its running and waiting runs."""
        return self._call(Queue, "GET", "/queue")

    def host(self) -> Host:
        """Return the CPU, memory, disk and GPU use of the runner's machine."""
        return self._call(Host, "GET", "/host")

    def submit_sweep(self, values: Values, *, key: str | None = None) -> Sweep:
        """Queue a run for each seed and each combination of settings, and return the sweep.

        `values` holds a run's settings, and a section `sweep` with `seeds` and a `grid`. `key` is as in
        `submit`.
        """
        return self._call(Sweep, "POST", "/sweeps", values, key=key)

    def sweeps(self) -> list[SweepSummary]:
        """Return every sweep, with its runs counted by status."""
        return self._call(list[SweepSummary], "GET", "/sweeps")

    def sweep(self, sweep: str, by: RankedBy | None = None) -> Sweep:
        """Return the sweep with that id or name, ranked by score. `by` chooses the split to rank on."""
        return self._call(Sweep, "GET", resource_path("sweep", sweep), by=by)

    def stop_sweep(self, sweep: str) -> Sweep:
        """Stop all of a sweep's runs that have not finished."""
        return self._call(Sweep, "POST", f"{resource_path('sweep', sweep)}/stop")
