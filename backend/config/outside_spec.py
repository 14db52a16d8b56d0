"""The spec of a run that external code trains: an import, an attached trainer or a script."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from rollboard.backend.config.base import Line, Settings
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput

Source = Literal["rollboard", "import", "attached", "script"]
Scalar = bool | int | float | Annotated[str, Field(max_length=10_000)] | None
MAX_SETTINGS = 500
_ORIGIN_PHRASES = {
    "import": "was imported",
    "attached": "is reported by a trainer outside Rollboard",
    "script": "is a script's",
}


class OutsideSpec(Settings):
    """What is known of the settings of a run that Rollboard's own trainer did not train.

    It is not a `RunSpec`, whose defaults would be mistaken for the run's own settings.
    """

    source: Literal["import", "attached", "script"]
    kind: Literal["train", "eval"] = "train"
    task: Line  # The name of the imported file, the trainer or the script.
    name: Line | None = None
    model: str = Field("", max_length=500)
    settings: dict[Line, Scalar] = Field({}, max_length=MAX_SETTINGS)
    gpus: int = Field(0, ge=0, le=256)  # How many a script asks for.

    def as_values(self) -> dict[str, Any]:
        """Return the values that would submit this script again."""
        return {"task": self.task, "name": self.name, **self.settings}


def _spec_tag(spec: object) -> str:
    is_outside = "source" in spec if isinstance(spec, Mapping) else isinstance(spec, OutsideSpec)
    return "outside" if is_outside else "own"


AnySpec = Annotated[
    Annotated[RunSpec, Tag("own")] | Annotated[OutsideSpec, Tag("outside")], Discriminator(_spec_tag)
]


def parse_stored_spec(values: Mapping[str, Any]) -> AnySpec:
    """Rebuild either kind of spec from its stored values."""
    return OutsideSpec(**values) if "source" in values else RunSpec(**values)


def require_run_spec(spec: AnySpec, refused: str) -> RunSpec:
    """Return the spec if it is a `RunSpec`, or else raise BadInput.

    `refused` ends the message's sentence, as in "its episodes cannot be played again".
    """
    if isinstance(spec, OutsideSpec):
        raise BadInput(f"This run {_ORIGIN_PHRASES[spec.source]}, so {refused}.")
    return spec
