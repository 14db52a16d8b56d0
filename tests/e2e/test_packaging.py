"""Building the wheel, and using Rollboard from a fresh install."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support.browser import guarded_page
from support.faulty_server import Corridor, FaultyServer
from support.hosts import RUNNER, new_home, running_server
from support.processes import REPOSITORY, command_json, server
from support.split_hosts import plant_full_run, visit_every_page
from support.working_day import walk_through_first_day


def run(*arguments, **options):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def project_files(*folders):
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", *folders, cwd=REPOSITORY)
    return [name for name in listed.splitlines() if os.path.lexists(REPOSITORY / name)]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the working tree as its own repository, so that building leaves nothing in ours."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in project_files():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, folder / name, follow_symlinks=False)
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, checkout)
    return next(folder.glob("*.whl"))


def install(target, venv):
    run(sys.executable, "-m", "venv", venv)
    pins = [line for line in (REPOSITORY / "requirements.txt").read_text().splitlines() if "==" in line]
    (venv / "pins.txt").write_text("\n".join(pins))
    run(venv / "bin/pip", "install", "--no-compile", "-c", venv / "pins.txt", target)


def test_the_wheel_holds_every_file_and_only_under_rollboard(wheel):
    sources = [
        name
        for name in project_files("rollboard", "backend", "docs", "examples", "pages", "storage")
        if (REPOSITORY / name).is_file()
    ]
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {f"rollboard/{name.removeprefix('rollboard/')}" for name in sources}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_working_day_from_an_install_in_another_folder(source, wheel, checkout, home, tiny_model, tmp_path):
    venv, project = tmp_path / "venv", tmp_path / "project"
    target = f"{wheel}[train]" if source == "wheel" else f"rollboard[train] @ git+file://localhost{checkout}"
    install(target, venv)
    for name in ("backend", "storage", "pages"):  # A user's own folders of these names.
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    program = [str(venv / "bin/rollboard")]
    with (
        server(home, [*program, "serve", "--port", "0", "--no-browser"], cwd=project) as (_, url),
        FaultyServer(Corridor) as endpoint,
        guarded_page() as page,
    ):
        walk_through_first_day(page, url, endpoint.url, tiny_model)
        assert command_json(home, "doctor", program=program, cwd=project)["ok"]
        runs = command_json(home, "runs", program=program, cwd=project)
    assert [each["status"] for each in runs] == ["succeeded"] * 6
    assert "Traceback" not in (home.path / "server.log").read_text()
    shutil.rmtree(venv)


@pytest.mark.slow
def test_a_dashboard_with_no_extra_shows_a_runner_elsewhere(wheel, home, tmp_path, tmp_path_factory):
    install(wheel, venv := tmp_path / "venv")
    installed = {line.partition("==")[0].lower() for line in run(venv / "bin/pip", "freeze").splitlines()}
    assert "streamlit" in installed
    assert not installed & {"torch", "transformers", "trl", "peft", "datasets", "huggingface_hub", "authlib"}
    planted, laptop, program = plant_full_run(home), new_home(tmp_path_factory), venv / "bin/rollboard"
    with running_server(home, RUNNER) as runner:
        remote = {"ROLLBOARD_URL": runner, "ROLLBOARD_TOKEN": home.token(), "PYTHONPATH": ""}
        with (
            running_server(laptop, [program, "serve", "--no-browser"], **remote) as url,
            guarded_page() as page,
        ):
            visit_every_page(page, url, planted)
        assert command_json(laptop, "compare", planted.id, program=[program], **remote)["pairs"]
    assert not laptop.database.exists()
    shutil.rmtree(venv)
