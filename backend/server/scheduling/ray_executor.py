"""Jobs on a Ray cluster, through the Jobs REST API. Ray's own client sets no time-outs."""

import os
import time
from typing import Any

import httpx

from rollboard.backend.core.home import Home
from rollboard.backend.core.processes import job_marker
from rollboard.backend.core.secrets import job_token
from rollboard.backend.server.scheduling.executor import WATCHDOG, ExecutorUnreachable, JobExit, Launch
from rollboard.backend.server.settings import RunnerSettings
from rollboard.backend.training.jobs.reporter import EVENTS_URL, JOB_TOKEN

_POLL_SECONDS = 1.0
_RETRY_SECONDS = 5.0
_WAITED_TOO_LONG = "failed to start within"  # Ray's message after 900 s without room.
_UNKNOWN_JOB = "does not exist"  # In Ray's own 404. A proxy may also answer 404, while Ray is down.


class RayExecutor:
    """The `Executor` for a Ray cluster. A job's submission id is its run's id."""

    def __init__(self, home: Home, settings: RunnerSettings, address: str) -> None:
        self._home, self._settings, self._address = home, settings, address
        self._seen_alive: dict[str, float] = {}
        self._failure, self._retry_at = "", 0.0
        # Made here, since a request that ignores the environment's proxies would ignore SSL_CERT_FILE too.
        self._certificates = address.startswith("https") and httpx.create_ssl_context()

    def start(self, launch: Launch) -> None:
        self._request("DELETE", launch.run_id, expected=(200, 404))  # Ray takes an id only once.
        gpus = len(launch.slot.gpus)
        submission = {
            # It goes through a shell, so it holds nothing but the id, which Rollboard made.
            "entrypoint": f'exec "$ROLLBOARD_PYTHON" -P -m {WATCHDOG} {launch.run_id}',
            "submission_id": launch.run_id,
            "metadata": {"attempt": str(launch.attempt)},
            "runtime_env": {"env_vars": self._variables(launch)},
            "entrypoint_num_cpus": self._settings.ray_cpus_per_job,
            "entrypoint_num_gpus": 1 / self._settings.jobs_per_gpu if gpus == 1 else gpus,
        }
        response = self._request("POST", "", submission, expected=(200, 400))
        if response.is_error:
            raise OSError(f"Ray refused it: {response.text.strip()[-500:]}")

    def poll(self, launch: Launch) -> JobExit | None:
        if time.monotonic() < self._seen_alive.get(launch.run_id, 0) + _POLL_SECONDS:
            return None
        job = self._job(launch)
        if job is not None and job["status"] in ("PENDING", "RUNNING"):
            self._seen_alive[launch.run_id] = time.monotonic()
            return None
        self._seen_alive.pop(launch.run_id, None)
        if job is None:
            return JobExit("Ray no longer knows this job: its cluster was restarted.", not launch.has_begun)
        message = str(job.get("message") or "").strip()
        cause = launch.recorded_cause or f"Ray reports the job as {job['status'].lower()}. {message[-1000:]}"
        return JobExit(cause, not launch.has_begun and _WAITED_TOO_LONG in message)

    def kill(self, launch: Launch) -> None:
        self._request("POST", f"{launch.run_id}/stop", expected=(200, 404))

    def _job(self, launch: Launch) -> dict[str, Any] | None:
        """Return Ray's record of this attempt's job, or None if it has none."""
        response = self._request("GET", launch.run_id, expected=(200, 404))
        if response.is_error:
            return None
        try:
            job: dict[str, Any] = response.json()
            is_this_attempt = job["status"] and (job["metadata"] or {}).get("attempt") == str(launch.attempt)
        except (ValueError, KeyError, TypeError):
            raise self._unreachable("it does not answer as Ray's dashboard does") from None
        return job if is_this_attempt else None

    def _variables(self, launch: Launch) -> dict[str, str]:
        settings = self._settings
        variables = {
            "ROLLBOARD_PYTHON": settings.ray_python,
            "ROLLBOARD_HOME": str(settings.shared_folder or self._home.path),
            **job_marker(launch.folder),
            **({} if launch.slot.gpus else {"CUDA_VISIBLE_DEVICES": ""}),
        }
        if settings.events_url is not None:
            variables[EVENTS_URL] = f"{settings.events_url}/api/runs/{launch.run_id}/events"
            variables[JOB_TOKEN] = job_token(self._home.token(), launch.run_id)
        return variables

    def _request(
        self, method: str, path: str, body: object = None, *, expected: tuple[int, ...]
    ) -> httpx.Response:
        """Call the Jobs API. After a failure, raise ExecutorUnreachable at once for `_RETRY_SECONDS`."""
        if time.monotonic() < self._retry_at:
            raise ExecutorUnreachable(self._failure)
        token = os.environ.get("RAY_AUTH_TOKEN", "").strip()
        try:
            response = httpx.request(
                method,
                f"{self._address}/api/jobs/{path}",
                json=body,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=httpx.Timeout(10, connect=2),
                verify=self._certificates,
                trust_env=False,
            )
        except httpx.HTTPError as error:
            raise self._unreachable(str(error) or type(error).__name__) from None
        status = response.status_code
        if status in (401, 403):
            raise self._unreachable("it wants its token in the runner's RAY_AUTH_TOKEN")
        if status not in expected or (status == 404 and _UNKNOWN_JOB not in response.text):
            raise self._unreachable(f"it answered HTTP {status}, {response.text.strip()[-200:]}")
        return response

    def _unreachable(self, cause: str) -> ExecutorUnreachable:
        self._failure = f"Ray at {self._address} cannot be used: {cause}. The runner keeps trying."
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        return ExecutorUnreachable(self._failure)
