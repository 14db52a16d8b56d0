"""Jobs as detached processes on this machine."""

import os
import subprocess
from collections.abc import Sequence

from rollboard.backend.core import locks
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.core.processes import job_marker, kill_job_processes, module_command, start_detached
from rollboard.backend.server.host import usable_cores, visible_gpus
from rollboard.backend.server.scheduling.executor import WATCHDOG, JobExit, Launch
from rollboard.backend.server.settings import RunnerSettings
from rollboard.backend.training.jobs.watchdog import LOCK_DESCRIPTOR


def local_pid(folder: RunFolder) -> int | None:
    """Return the process id of the run's job, if it is running on this machine."""
    note = locks.read_holder_note(folder.lock)
    return int(note) if note else None


class LocalExecutor:
    """The `Executor` for this machine.

    The job's watchdog inherits a lock in the run's folder, from which any runner can tell that it is alive.
    """

    def __init__(self, home: Home, settings: RunnerSettings) -> None:
        self._home, self._settings = home, settings
        self._children: dict[RunFolder, subprocess.Popen[bytes]] = {}

    def start(self, launch: Launch) -> None:
        folder = launch.folder
        lock = locks.try_acquire(folder.lock, timeout_seconds=1)
        if lock is None:
            raise OSError("this run already has a job")
        own = {
            "ROLLBOARD_HOME": str(self._home.path),
            LOCK_DESCRIPTOR: str(lock.fileno()),
            **job_marker(folder),
        }
        command = module_command(WATCHDOG, launch.run_id)
        variables = self._resource_variables(launch.slot.gpus) | own
        with lock, folder.log.open("ab") as log:
            self._children[folder] = start_detached(command, folder.path, log, lock, variables)

    def poll(self, launch: Launch) -> JobExit | None:
        if locks.read_holder_note(launch.folder.lock) is not None:
            return None
        kill_job_processes(launch.folder)  # The watchdog may have been killed before it could do this.
        if child := self._children.pop(launch.folder, None):
            child.wait()
        if not launch.has_begun:
            return JobExit("The job ended before it began. Its log may say why.", should_retry=child is None)
        unknown = "The job ended without a result: it was killed, or the machine restarted."
        return JobExit(launch.recorded_cause or unknown)

    def kill(self, launch: Launch) -> None:
        kill_job_processes(launch.folder)

    def _resource_variables(self, gpus: Sequence[str]) -> dict[str, str]:
        """Return the environment variables that confine a job to its GPUs, or its share of the cores."""
        variables = {}
        # Where no GPU is known, torch may still find one, such as AMD's.
        if gpus or self._settings.gpus is not None or visible_gpus():
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        if gpus and not os.environ.keys() & {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"}:
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # As nvidia-smi numbers them.
        if not gpus and self._settings.cpu_slots > 1 and "OMP_NUM_THREADS" not in os.environ:
            variables["OMP_NUM_THREADS"] = str(max(1, usable_cores() // self._settings.cpu_slots))
        return variables
