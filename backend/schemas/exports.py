"""What the API takes and returns for exports."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

ExportKind = Literal["adapter", "merged", "model"]  # `model` is a checkpoint that was a full model already.


class ExportRequest(BaseModel):
    """Which checkpoint to export, whether to merge its adapter, and which Hub repository to upload it to."""

    model_config = ConfigDict(extra="forbid", strict=True)

    checkpoint: str = Field("trained", max_length=200)
    merged: bool = False
    hub: str | None = Field(None, max_length=200)
    public: bool = False


class ExportFile(BaseModel):
    # A client writes a file of this name, so it can never be a path.
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    size: int


class Export(BaseModel):
    """A checkpoint packaged with its tokenizer and a model card, and how far that work has got."""

    run_id: str
    name: str
    checkpoint: str
    step: int
    kind: ExportKind
    status: Literal["building", "uploading", "ready", "failed"]
    error: str | None = None
    folder: str  # On the runner.
    files: list[ExportFile] = []  # Empty until the folder is complete. A failed upload leaves them.
    hub: str | None = None
    public: bool = False  # As asked for; once uploaded, as the Hub has it.
    url: str | None = None

    @property
    def is_finished(self) -> bool:
        return self.status in ("ready", "failed")

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)
