"""Reading and writing specs as text: YAML files, `key=value` settings and command lines.

PyYAML only parses the syntax here. Scalars stay text for the spec's fields to convert, because YAML's own
rules would read `010` as 8 and `5e-6` as a word. Only "typed" values, which are passed on as JSON, become
numbers and booleans.
"""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from rollboard.backend.config.building import SECTIONS, Values, changed_settings, nest
from rollboard.backend.config.definition import TaskDefinition
from rollboard.backend.config.outside_spec import AnySpec, OutsideSpec
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import JsonObject, require_sendable
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.text import decode

MAX_FILE_BYTES = 64 * 1024
MAX_DEPTH = 16
_NULLS = ("", "~", "null", "Null", "NULL")
_ALWAYS_TEXT = (
    *("name", "model", "endpoint", "definition.system", "definition.template", "definition.success"),
    *("dataset.system", "dataset.template", "dataset.pattern"),
)
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_INDENTATION = re.compile(f"(?<=\n)[ {_NO_BREAK_SPACE}]+")
_FLAGS = {
    **{key: f"--{key}" for key in ("name", "model", "steps", "epochs", "seed", "endpoint")},
    "dataset.source": "--dataset",
}
# These go to a server or to TRL as they are, and there "2" is not 2.
_SENT_AS_JSON = (
    "reset",
    "actions",
    "definition.actions",
    "trl",
    "chat_template_kwargs",
    "sampling.chat_template_kwargs",
)
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,400})(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def read_spec_file(path: Path) -> dict[str, Any]:
    return parse_spec(read_spec_bytes(path), str(path))


def read_spec_bytes(path: Path) -> bytes:
    """Read a spec file's bytes, stopping one past the size limit: enough to tell that it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None


def parse_spec(data: bytes, name: str) -> dict[str, Any]:
    """Parse a YAML or JSON spec file into nested values for `build_spec`. Errors begin with `name`."""
    with _file_text(data, name) as text:
        values = _parse(text)
        if not isinstance(values, dict):
            raise BadInput("a spec is a list of `setting: value` lines, such as `task: bank`.")
        sections = [*SECTIONS, "trl"]
        # An empty section is one whose lines are all commented out.
        return nest({key: value for key, value in values.items() if value is not None or key not in sections})


def parse_typed_yaml(data: bytes, name: str) -> Any:
    """Parse any YAML file, reading numbers and booleans as JSON does, so that `5e-6` is a number."""
    with _file_text(data, name) as text:
        return _parse(text, is_typed=True)


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `--set` assignments into nested values. The last assignment to a key wins.

    For example `grpo.beta=0.1`, `steps=null` or `lora.target_modules=[q_proj,v_proj]`. A value keeps its
    spaces, unless it is written as `key = value`.
    """
    flat = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        key, value = key.strip(), value.strip() if key[-1:].isspace() else value
        if not (key and equals):
            raise BadInput("--set takes key=value, such as --set grpo.beta=0.1")
        is_yaml = value in _NULLS or (value.lstrip().startswith("[") and key not in _ALWAYS_TEXT)
        is_yaml |= key.startswith(("trl.", "sampling.chat_template_kwargs"))
        try:
            flat[key] = _parse(value, _is_typed(key)) if is_yaml else value
        except BadInput as error:
            raise BadInput(f"{key}: {error}") from None
    return nest(flat)


def parse_json_object(text: str, name: str) -> JsonObject:
    """Parse a JSON object typed into a form or a flag. Blank text is the empty object."""
    try:
        found = json.loads(text.strip() or "{}")
        if isinstance(found, dict):
            return require_sendable(found)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.lower()} at character {error.pos + 1}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    else:
        cause = "it is another kind of value"
    raise BadInput(f'{name}: expected a JSON object with double quotes, such as {{"level": 2}}, but {cause}.')


def to_yaml(spec: AnySpec) -> str:
    """Return the text of a spec file that holds every setting of this spec."""
    if isinstance(spec, OutsideSpec):
        return dump_yaml(spec.as_values() if spec.source == "script" else spec.model_dump(mode="json"))
    return dump_yaml(spec.model_dump(mode="json", exclude=set() if spec.definition else {"definition"}))


def sweep_to_yaml(values: Values) -> str:
    """Return the text of a sweep's file: its `sweep` section, then the values that were given.

    A whole spec would pin the preset's values, which must be free to give way to each cell's.
    """
    return dump_yaml({"sweep": values["sweep"], **{key: each for key, each in values.items() if each != {}}})


def definition_to_yaml(values: Values) -> str:
    """Return a spec file with only a URL task and its definition, so that it suits any model and preset."""
    definition = TaskDefinition.model_validate(values["definition"])
    return dump_yaml({"task": values["task"], "definition": definition.model_dump(mode="json")})


def dump_yaml(values: Values) -> str:
    """Write values as YAML that `parse_spec` reads back to the same settings."""
    text = yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
    return text.replace(_NO_BREAK_SPACE, "\\_")  # So that a reader can see it.


def to_command(spec: RunSpec, presets: Mapping[str, Values]) -> str:
    """Return the shortest `rollboard` command that gives this spec."""
    words = ["rollboard", spec.kind, spec.task]
    for policy in spec.evaluation.policies:
        words += ["--policy", policy]
    if spec.preset != "cpu":
        words += ["--preset", spec.preset]
    for key, value in changed_settings(spec, presets).items():
        is_plain = isinstance(value, str) and not _is_typed(key)
        text = value if is_plain else json.dumps(value, ensure_ascii=False)
        if key not in ("kind", "evaluation.policies"):
            words += (
                [_FLAGS[key], text] if key in _FLAGS and value is not None else ["--set", f"{key}={text}"]
            )
    return shlex.join(words)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Quote whatever `_node_to_value` would read back as something else.
        is_typed = _JSON_NUMBER.fullmatch(text) or text.lower() in ("true", "false")
        is_ambiguous = is_typed or not text.replace("\n", "").isprintable()
        style = '"' if is_ambiguous else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


@contextmanager
def _file_text(data: bytes, name: str) -> Iterator[str]:
    """Yield a file's text, and put the file's name before any BadInput raised while parsing it."""
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{name} is too large for a spec: the limit is {MAX_FILE_BYTES // 1024} KiB.")
    try:
        yield decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}: line {line} is not UTF-8 text. Save the file as UTF-8.") from None
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def _parse(text: str, is_typed: bool = False) -> Any:
    """Parse YAML into dicts, lists, None and text; with `is_typed`, into numbers and booleans too."""
    spaced = text.replace(_NO_BREAK_SPACE, " ")  # As copied from a web page.
    if spaced.lstrip().startswith("{"):
        spaced = spaced.replace("\t", " ")  # JSON may be indented with tabs; YAML may not.
    try:
        _check_depth_and_aliases(spaced)
        node = yaml.compose(text if spaced == text else _restore_values(spaced, text), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise BadInput(f"line {line} is not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise BadInput("it holds control characters, so it is not YAML text. Save it as UTF-8.") from None
    return None if node is None else _node_to_value(node, is_typed)


def _restore_values(spaced: str, written: str) -> str:
    """Put the values back as they were written, since only the syntax needs ordinary spaces.

    Where the syntax has no-break spaces too, the file was pasted, and only quoted values get theirs back.
    """
    written = _INDENTATION.sub(lambda found: " " * len(found[0]), original := written)
    scalars = [each for each in yaml.scan(spaced, yaml.BaseLoader) if isinstance(each, yaml.ScalarToken)]

    def restored(styles: tuple[str | None, ...]) -> str:
        characters = list(spaced)
        for each in scalars:
            span = slice(each.start_mark.index, each.end_mark.index)
            if each.style in styles:
                characters[span] = written[span]
        return "".join(characters)

    return original if restored((None, "|", ">", "'", '"')) == original else restored(("'", '"'))


def _is_typed(key: str) -> bool:
    return key in _SENT_AS_JSON or key.startswith("trl.")


def _check_depth_and_aliases(text: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise BadInput(f"it is nested more than {MAX_DEPTH} levels deep.")
        if isinstance(event, yaml.AliasEvent):
            raise BadInput(f"it uses the YAML alias *{event.anchor}. Write the value out.")


def _node_to_value(node: yaml.Node, is_typed: bool = False) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_node_to_value(item, is_typed) for item in node.value]
    if isinstance(node, yaml.ScalarNode):
        if node.style is None and node.value in _NULLS:
            return None
        is_json = _JSON_NUMBER.fullmatch(node.value) or node.value.lower() in ("true", "false")
        if node.style is None and is_typed and is_json:
            return json.loads(node.value.lower())
        # JSON writes an emoji as two escapes, which YAML leaves apart.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    mapping = {}
    for key_node, value_node in node.value:
        key = str(_node_to_value(key_node))
        key = key if is_typed else key.strip()
        if key in mapping:
            raise BadInput(f"line {key_node.start_mark.line + 1} sets {key} a second time. Keep one.")
        mapping[key] = _node_to_value(value_node, is_typed or _is_typed(key))
    return mapping
