"""The checks behind `rollboard doctor`: whether this machine can run Rollboard, and what to do if not."""

import os
import platform
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from importlib.metadata import PackageNotFoundError, metadata, requires, version
from typing import Literal

from packaging.requirements import Requirement
from pydantic import BaseModel

from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home, runner_url
from rollboard.backend.core.secrets import redact_secrets
from rollboard.backend.core.versions import installed_version
from rollboard.backend.schemas import queue_formatting
from rollboard.backend.server.admission.probes import Probes
from rollboard.backend.server.host import runs_disk_usage, usable_cores
from rollboard.backend.server.settings import load_settings
from rollboard.storage.database import UnreadableStore, stored_revision

_LOW_DISK_BYTES = 5 * 10**9


class Check(BaseModel):
    """One row of the doctor's report. A "note" is about something absent that not everyone needs."""

    name: str
    status: Literal["ok", "note", "problem"]
    detail: str


def run_checks(model: str | None) -> Iterator[Check]:
    """Yield each check as soon as its result is known.

    A model that cannot be reached is a problem if the user named it as `model`, and otherwise a note.
    """
    software = f"{installed_version()}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    yield Check(name="rollboard", status="ok", detail=f"{software}, {platform.platform(terse=True)}")
    yield _check_packages("")
    extras = [_check_packages(name) for name in metadata("rollboard").get_all("Provides-Extra", [])]
    yield from extras
    try:
        home = Home.from_environment()
    except RollboardError as error:
        yield Check(name="data folder", status="problem", detail=str(error))
        return
    yield from _check_data_folder(home)
    yield _check_runner(home)
    if any(each.name == "extra train" and each.status == "ok" for each in extras):
        yield from _check_device_and_model(home, model)


def _check_packages(extra: str) -> Check:
    """Check the packages of an extra or, given "", those that every install has."""
    wanted = [
        each
        for each in map(Requirement, requires("rollboard") or [])
        if (each.marker.evaluate({"extra": extra}) if each.marker else not extra)
    ]
    name, found = (
        f"extra {extra}" if extra else "packages",
        {each: _installed_version(each) for each in wanted},
    )
    target = f'".[{extra}]"' if extra else "."
    fix = f"pip install {target}, with your checkout, wheel or URL for the dot"
    if extra and None in found.values():
        return Check(name=name, status="note", detail=f"Not installed. To add it: {fix}.")
    if mismatches := [
        f"{each.name} is {installed or 'missing'}, and must be {each.specifier}"
        for each, installed in found.items()
        if installed is None or not each.specifier.contains(installed, prereleases=True)
    ]:
        return Check(name=name, status="problem", detail=f"{'; '.join(mismatches)}. Run {fix}.")
    listed = ", ".join(f"{each.name} {installed}" for each, installed in found.items())
    return Check(name=name, status="ok", detail=listed)


def _installed_version(requirement: Requirement) -> str | None:
    try:
        return version(requirement.name)
    except PackageNotFoundError:
        return None


def _check_data_folder(home: Home) -> Iterator[Check]:
    min_free_bytes = 0
    try:
        min_free_bytes = load_settings(home).min_free_megabytes * 10**6
        stored_revision(home.database)
        yield Check(name="data folder", status="ok", detail=str(home.path))
    except (RollboardError, UnreadableStore) as error:
        yield Check(name="data folder", status="problem", detail=str(error))
    free = runs_disk_usage(home).free
    detail = f"{free / 1e9:,.1f} GB free."
    if free < min_free_bytes:
        yield Check(name="disk", status="problem", detail=f"{detail} No job starts until there is more.")
    elif free < _LOW_DISK_BYTES:
        yield Check(name="disk", status="note", detail=f"{detail} Models and checkpoints may not fit.")
    else:
        yield Check(name="disk", status="ok", detail=detail)


def _check_runner(home: Home) -> Check:
    if (url := runner_url(home)) is None:
        return Check(name="runner", status="note", detail="None is up. `rollboard serve` starts one.")
    try:
        with Client(url, home.token()) as client:
            uses = "; ".join(f"{each.name} {each.text}" for each in queue_formatting.gauges(client.host()))
    except RollboardError as error:
        return Check(name="runner", status="problem", detail=redact_secrets(str(error)))
    if client.version_warning:
        return Check(name="runner", status="problem", detail=client.version_warning)
    elsewhere = " The other rows are of this machine." if os.environ.get("ROLLBOARD_URL") else ""
    return Check(name="runner", status="ok", detail=f"{client.url}: {uses}.{elsewhere}")


def _check_device_and_model(home: Home, model: str | None) -> Iterator[Check]:
    """Check these in a child process, since a broken install of torch may crash whoever imports it."""
    with closing(Probes(home.path)) as probes:
        device = probes.ask("Loading torch and TRL", {"about": "device", "cores": usable_cores()})
        access = probes.ask("Looking for the model", {"about": "model", "model": model})
        for name, future, failure in (
            ("device", device, "problem"),
            ("model", access, "problem" if model else "note"),
        ):
            answer = future.result()
            found = answer.result or {"status": failure, "detail": redact_secrets(answer.error or "")}
            yield Check(name=name, **found)
