"""The runner's own settings, and linking the data folder to a cluster's shared folder."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StringConstraints, ValidationError, field_validator

from rollboard.backend.config.base import Line, Settings
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.text import decode
from rollboard.backend.core.urls import http_url

_MAX_FILE_BYTES = 64 * 1024
_SHARED_FOLDERS = ("runs", "tasks", "endpoints")
_GpuName = Annotated[str, StringConstraints(pattern=r"^[\w/-]{1,100}$")]


class RunnerSettings(Settings):
    """Where jobs run, how many at once, and what they may do.

    The operator sets these in `runner.toml` in the data folder, or in variables such as
    `ROLLBOARD_CPU_SLOTS`, which win. They are read as the runner starts, and no request can change them.
    """

    executor: Literal["local", "ray"] = Field("local", description="Run jobs here, or on a Ray cluster.")
    cpu_slots: int = Field(
        1, ge=1, le=256, description="CPU jobs at once. They share the cores, unless OMP_NUM_THREADS is set."
    )
    gpus: list[_GpuName] | None = Field(
        None,
        max_length=256,
        description="Such as [0, 2]. Empty means all NVIDIA GPUs, so list any other kind.",
    )
    jobs_per_gpu: int = Field(1, ge=1, le=64, description="Jobs that may share one GPU.")
    stop_grace_seconds: float = Field(
        60, ge=0, le=86400, description="A stopping job has this long, plus two steps' time."
    )
    min_free_megabytes: int = Field(200, ge=0, description="With less free disk, no job starts.")
    trust_remote_code: bool = Field(
        False,
        description="Lets a run ask for compute.trust_remote_code. "
        "Forks, previews and merged exports never run a model's code.",
    )
    shared_folder: Path | None = Field(
        None,
        description="Holds runs' files, tasks and session locks, but not the database. "
        "Every Ray node must see it at this path. Empty means the data folder.",
    )
    ray_address: Line = Field(
        "http://127.0.0.1:8265",
        description="Ray's dashboard. It is sent the runner's RAY_AUTH_TOKEN, and trusted by SSL_CERT_FILE.",
    )
    ray_gpus: int = Field(
        0, ge=0, le=4096, description="How many of the cluster's GPUs jobs may use at once."
    )
    ray_cpus_per_job: float = Field(1, gt=0, le=4096, description="What Ray reserves for each job.")
    ray_python: Line = Field("python", description="The interpreter on the nodes.")
    events_url: Line | None = Field(
        None,
        description="The runner's address as the nodes see it. Jobs then also send their events by HTTP, "
        "for a shared folder that shows writes late.",
    )

    @field_validator("gpus", mode="before")
    @classmethod
    def _split_gpu_list(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("ray_address", "events_url")
    @classmethod
    def _normalise_url(cls, url: str | None) -> str | None:
        try:
            return url and http_url(url).rstrip("/")
        except ValueError:
            raise ValueError("must be an HTTP address, such as http://127.0.0.1:8265") from None

    @field_validator("shared_folder")
    @classmethod
    def _require_absolute(cls, folder: Path | None) -> Path | None:
        if folder is not None and not folder.is_absolute():
            raise ValueError("must be an absolute path")
        return folder


def load_settings(home: Home) -> RunnerSettings:
    """Read `runner.toml`, if there is one, and let ROLLBOARD_<SETTING> variables override it.

    Raises BadInput naming the variable, or the file and the setting, that is wrong.
    """
    variables = {name: f"ROLLBOARD_{name.upper()}" for name in RunnerSettings.model_fields}
    given = {name: value for name, variable in variables.items() if (value := os.environ.get(variable))}
    try:
        return RunnerSettings.model_validate(_read_toml(home.runner_settings) | given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        where = variables[name] if name in given else f"{home.runner_settings}: {name[:80]}"
        if problem["type"] == "extra_forbidden":
            raise BadInput(f"{where}: there is no such setting. Use {', '.join(variables)}.") from None
        raise BadInput(f"{where}: {problem['msg'].removeprefix('Value error, ')}.") from None


def _read_toml(file: Path) -> dict[str, object]:
    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise BadInput(f"{file} is too large: the limit is {_MAX_FILE_BYTES // 1024} KiB.")
        # No-break spaces outside quotes come from copying a web page.
        text = re.sub(r"""(".*?"|'.*?')|\xa0""", lambda found: found[1] or " ", decode(file.read_bytes()))
        return tomllib.loads("\n".join(text.splitlines()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise BadInput(f'{file} cannot be read as TOML, such as executor = "ray": {error}') from None


def link_shared_folder(home: Home, shared: Path) -> None:
    """Replace the folders that jobs use with links into `shared`. The database stays on the local disk.

    Raises BadInput instead of hiding a folder that already has contents.
    """
    for name in _SHARED_FOLDERS:
        own, target = home.path / name, shared / name
        try:
            if not shared.is_dir():
                raise BadInput(f"shared_folder: {shared} is not a folder. Is it mounted?")
            target.mkdir(exist_ok=True)
            if own.resolve() == target.resolve():
                continue
            if own.is_symlink() or (own.exists() and any(own.iterdir())):
                raise BadInput(f"shared_folder: move what is in {own} to {target}, then remove {own}.")
            if own.exists():
                own.rmdir()
            own.symlink_to(target)
        except OSError as error:
            raise BadInput(f"shared_folder: {target} cannot be used: {error.strerror}.") from None
