"""The spec of a run that other code trains: an import, an attached trainer or a script."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from rollboard.backend.config.base import Line, Settings
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput

Source = Literal["rollboard", "import", "attached", "script"]
Scalar = bool | int | float | Annotated[str, Field(max_length=10_000)] | None
MAX_SETTINGS = 500
_WHAT = {
    "import": "was imported",
    "attached": "is reported by a trainer outside Rollboard",
    "script": "is a script's",
}


class OutsideSpec(Settings):
    """It holds only what is known. Rollboard's defaults would be taken for the run's own settings."""

    source: Literal["import", "attached", "script"]
    kind: Literal["train", "eval"] = "train"
    task: Line  # The file's name, the trainer's or the script's.
    name: Line | None = None
    model: str = Field("", max_length=500)
    settings: dict[Line, Scalar] = Field({}, max_length=MAX_SETTINGS)
    gpus: int = Field(0, ge=0, le=256)  # That a script asks for.

    def as_values(self) -> dict[str, Any]:
        """What would submit this script again."""
        return {"task": self.task, "name": self.name, **self.settings}


def _which(spec: object) -> str:
    is_outside = "source" in spec if isinstance(spec, Mapping) else isinstance(spec, OutsideSpec)
    return "outside" if is_outside else "own"


AnySpec = Annotated[
    Annotated[RunSpec, Tag("own")] | Annotated[OutsideSpec, Tag("outside")], Discriminator(_which)
]


def stored_spec(values: Mapping[str, Any]) -> AnySpec:
    return OutsideSpec(**values) if "source" in values else RunSpec(**values)


def own_spec(spec: AnySpec, refused: str) -> RunSpec:
    """`refused` ends a sentence, as in "its episodes cannot be played again"."""
    if isinstance(spec, OutsideSpec):
        raise BadInput(f"This run {_WHAT[spec.source]}, so {refused}.")
    return spec
