"""What the runner knows of tasks: the bundled ones, and what probes say of users' files and datasets."""

from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rollboard.backend.config.definition import TaskDefinition
from rollboard.backend.config.references import (
    CELL_TASK_PREFIX,
    FILE_NAME,
    is_suite_task,
    is_user_reference,
    resolve_reference,
    runs_outside_code,
)
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.envs.plugins.scripts import has_script_header, read_script
from rollboard.backend.envs.registry import TASKS, resolve_task, task_info
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.events import JobOrder
from rollboard.backend.schemas.tasks import Script, TaskFile, TaskInfo, TasksFolder
from rollboard.backend.server.admission.probes import Answer, Probes

MAX_FILES = 200
LISTING_SECONDS = 45.0


class Catalog:
    """Describes tasks without loading users' code or data in the runner: probes do that, and are cached."""

    def __init__(self, home: Home) -> None:
        self._home, self._probes = home, Probes(home.path)
        self._bundled: dict[str, TaskInfo] = {}
        with suppress(OSError):
            home.tasks.mkdir(exist_ok=True)

    def close(self) -> None:
        self._probes.close()

    def tasks(self, wait_seconds: float = LISTING_SECONDS) -> list[TaskInfo]:
        own = [task for file in self.folder(wait_seconds).files for task in file.tasks]
        return [*map(self._bundled_info, TASKS), *own]

    def folder(self, wait_seconds: float = 0) -> TasksFolder:
        """List the tasks folder. A file that is still being imported after the wait is marked as loading."""
        found = sorted(each for kind in ("py", "sh") for each in self._home.tasks.glob(f"[!_.]*.{kind}"))
        # A notebook writes one for each version of its task. They can be named, and are not listed.
        found = [
            e
            for e in found
            if not (e.name.startswith(CELL_TASK_PREFIX) and e.with_suffix(".pickle").exists())
        ]
        scripts = {each: _script(each) for each in found if has_script_header(each)}
        paths = [each for each in found if each.suffix == ".py" and each not in scripts]
        stamp = self._stamp()
        answers = {
            path: self._ask_file(path, stamp, retry=wait_seconds > 0)
            for path in paths[:MAX_FILES]
            if FILE_NAME.fullmatch(path.stem)
        }
        wait(answers.values(), wait_seconds)
        files = [_file(each, answers.get(each)) for each in paths]
        return TasksFolder(
            path=str(self._home.tasks),
            files=files + [each for each in scripts.values() if isinstance(each, TaskFile)],
            scripts=[each for each in scripts.values() if isinstance(each, Script)],
        )

    def user_task(self, reference: str) -> TaskInfo:
        """Describe a task of the tasks folder, or of a suite."""
        if is_suite_task(self._home, reference):
            question = {"about": "suite", "task": reference}
            return TaskInfo(**_result(self._probes.ask(f"Loading {reference}", question, None, True)))
        file, name = self._find(reference)
        tasks = {task.name: task for task in file.tasks}
        if name not in tasks:
            raise BadInput(f"task: {file.name} has no such task. It has: {', '.join(tasks) or 'none'}.")
        return tasks[name]

    def require_policy(self, field: str, reference: str) -> None:
        file, name = self._find(reference)
        if name not in file.policies:
            raise BadInput(
                f"{field}: a policy is a public function of {file.name} whose first parameter is `messages`. "
                f"It has: {', '.join(file.policies) or 'none'}."
            )

    def info(self, spec: RunSpec) -> TaskInfo:
        """Describe the spec's task as it is before any dataset is read."""
        if runs_outside_code(spec.task):
            return self.user_task(spec.task)
        if spec.definition is None:
            return self._bundled_info(spec.task)
        self._require_functions(spec.definition)
        has_json_replies = spec.definition.parser_function is None
        return task_info(resolve_task(spec)).model_copy(
            update={
                "has_expert": spec.definition.expert_function is not None,
                "has_random": has_json_replies,
                "has_legal_replies": has_json_replies,
            }
        )

    def _require_functions(self, definition: TaskDefinition) -> None:
        for reference in definition.functions:
            file, name = self._find(reference)
            if name not in file.functions:
                raise BadInput(
                    f"definition: {file.name} has no public function of its own called "
                    f"{name.partition(':')[2]}. It has: {', '.join(file.functions) or 'none'}."
                )
        if definition.expert_function:
            self.require_policy("definition.expert_function", definition.expert_function)

    def info_with_data(self, spec: RunSpec) -> TaskInfo:
        """Describe the spec's task with its dataset read, which may take a while the first time."""
        if spec.dataset.source is None:
            return self.info(spec)
        question = {"about": "data", "home": str(self._home.path), "spec": _minimal_spec(spec, "dataset")}
        return TaskInfo(**_result(self._probes.ask("Reading the dataset", question, self._cases_stamp(spec))))

    def require_trainable(self, spec: RunSpec, transcripts: str) -> None:
        """Raise BadInput if the transcripts are all of the task's validation and held-out cases."""
        cases = _minimal_spec(spec, "dataset", "definition")
        question = {"about": "transcripts", "home": str(self._home.path), "spec": cases}
        stamp = self._cases_stamp(spec)
        _result(
            self._probes.ask("Reading the warm start's examples", question, stamp, attachment=transcripts)
        )

    def require_teacher(self, spec: RunSpec, preflight: Preflight | None) -> None:
        """Play the warm start's function, and raise BadInput if it solves nothing. A slow one passes."""
        sections = [name for name in RunSpec.model_fields if name.startswith("endpoint")]
        trial = _minimal_spec(spec, "dataset", "definition", "rollouts", *sections)
        trial["warm_start"] = {"source": spec.warm_start.source}
        order = JobOrder(
            attempt=0, spec=RunSpec(**trial), sources={}, home=self._home.path, preflight=preflight
        )
        question = {"about": "teacher", "order": order.model_dump(mode="json")}
        stamp = self._cases_stamp(spec), self._stamp()
        answer = self._probes.ask(f"Trying {spec.warm_start.source}", question, stamp)
        if not answer.result().timed_out:
            _result(answer)

    def hardware_problem(self, spec: RunSpec) -> str | None:
        """Ask a process that loads torch why this machine could not run the spec."""
        question = {"about": "support", "spec": spec.model_dump(mode="json") | {"name": None, "seed": 0}}
        return self._probes.ask("Checking the hardware", question).result().error

    def play(self, subject: str, order: BaseModel, about: str = "branch") -> Any:
        """Have a child process play an order, such as a fork, and return its result."""
        answer = self._probes.ask_uncached(subject, {"about": about, "order": order.model_dump(mode="json")})
        if answer.error is not None:
            raise BadInput(answer.error)
        return answer.result

    def _bundled_info(self, name: str) -> TaskInfo:
        if name not in self._bundled:
            self._bundled[name] = task_info(TASKS[name])
        return self._bundled[name]

    def _find(self, reference: str) -> tuple[TaskFile, str]:
        path, name = resolve_reference(self._home, reference)
        if has_script_header(path):
            raise BadInput(f"{path.name} is a script, so it is never imported. Give {path.name} as the task.")
        return TaskFile(**_result(self._ask_file(path, self._stamp(), retry=True))), f"{path.stem}:{name}"

    def _ask_file(self, path: Path, stamp: object, retry: bool) -> Future[Answer]:
        return self._probes.ask(f"Importing {path.name}", {"about": "file", "path": str(path)}, stamp, retry)

    def _cases_stamp(self, spec: RunSpec) -> object:
        """A value that changes with the files that the task's cases come from."""
        data = [_version(Path(each)) for each in spec.dataset.model_dump().values() if isinstance(each, str)]
        return data, is_user_reference(spec.task) and self._stamp()

    def _stamp(self) -> object:
        """A value that changes with any Python file in the folder, since one may import another."""
        return hash(tuple(sorted((each.name, _version(each)) for each in self._home.tasks.glob("*.py"))))


def _minimal_spec(spec: RunSpec, *sections: str) -> dict[str, Any]:
    """A spec with only these sections, so that a change to another setting finds the cached answer."""
    needs_judge = spec.dataset.grader == "judge" or (spec.definition and not spec.definition.pays)
    return {
        "task": spec.task,
        "model": "any",
        "steps": 1,
        **spec.model_dump(mode="json", include={*sections, *(["judge"] if needs_judge else [])}),
    }


def _version(path: Path) -> tuple[int, int]:
    with suppress(OSError, ValueError):
        found = path.stat()
        return found.st_mtime_ns, found.st_size
    return 0, 0


def _result(answer: Future[Answer]) -> Any:
    if (error := answer.result().error) is not None:
        raise BadInput(error)
    return answer.result().result


def _script(path: Path) -> Script | TaskFile:
    """Read a script's declaration, or return the file with its problem."""
    if not FILE_NAME.fullmatch(path.stem):
        return _file(path, None)
    try:
        return read_script(path)
    except BadInput as error:
        return TaskFile(name=path.name, problem=str(error))


def _file(path: Path, answer: Future[Answer] | None) -> TaskFile:
    name = valid_utf8(path.name)
    if answer is None:
        limits = f"At most {MAX_FILES} files are read, and a name may hold only letters, digits, - and _."
        return TaskFile(name=name, problem=limits)
    if not answer.done():
        return TaskFile(name=name, is_loading=True)
    if (error := answer.result().error) is not None:
        return TaskFile(name=name, problem=error)
    return TaskFile(**answer.result().result)
