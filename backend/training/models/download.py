"""Finding a model's files: in a folder, or on the Hub."""

import io
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import HfApi, get_cached_repo_tree, hf_hub_download, snapshot_download
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    HfHubHTTPError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
)
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]
from tqdm import tqdm

from rollboard.backend.core.hub_client import call_hub

# Safetensors only: pickled weights would run code.
_WEIGHTS = ["*.safetensors"]
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
# Mistral's models hold their weights twice, and transformers never reads this copy.
_UNREAD = ["*/*", "consolidated*.safetensors"]
_UNREAD += ["*_results.json", "trainer_state.json"]  # What a Trainer leaves beside its model.

OnBytes = Callable[[int, int], None]


@dataclass(frozen=True)
class ModelFiles:
    """Where a model is on disk: the base model's `folder`, and an `adapter`'s folder if it has one."""

    name: str  # The base model's Hub name or path.
    revision: str | None
    folder: Path
    adapter: Path | None = None

    @property
    def adapter_tokenizer(self) -> Path | None:
        """The adapter's folder, if it holds the tokenizer and chat template that it was trained with."""
        return self.adapter if self.adapter and (self.adapter / "tokenizer_config.json").is_file() else None


def fetch_model(
    reference: str,
    on_bytes: OnBytes = lambda *_: None,
    with_weights: bool = True,
    revision: str | None = None,
    with_code: bool = False,
) -> ModelFiles:
    """Find a model's files, downloading those that are not cached.

    `reference` is an absolute path or a Hub name. An adapter is fetched together with the base model and
    revision that it was trained on. `on_bytes` is called with the bytes done and the total.
    """
    wanted = [*_SMALL_FILES]
    if with_weights:
        wanted += _WEIGHTS
    if with_code:
        wanted.append("*.py")
    files = _fetch(reference, revision, wanted, on_bytes)
    adapter_config = files.folder / "adapter_config.json"
    if not adapter_config.is_file():
        return files
    config = json.loads(adapter_config.read_text(encoding="utf-8"))
    base = _fetch(config["base_model_name_or_path"], config.get("revision"), wanted, on_bytes)
    return ModelFiles(base.name, base.revision, base.folder, adapter=files.folder)


def _fetch(name: str, revision: str | None, wanted: list[str], on_bytes: OnBytes) -> ModelFiles:
    if Path(name).is_absolute():
        if not Path(name).is_dir():
            raise FileNotFoundError(f"the folder {name} does not exist")
        return ModelFiles(name, None, Path(name))
    snapshot = call_hub(lambda: _download(name, revision, wanted, on_bytes))
    return ModelFiles(name, snapshot.name, snapshot)


def _download(name: str, revision: str | None, wanted: list[str], on_bytes: OnBytes) -> Path:
    """Download a snapshot. Some mirrors of the Hub lack the listing of files that the library asks for."""
    patterns: dict[str, Any] = {"allow_patterns": wanted, "ignore_patterns": _UNREAD}

    def file_by_file() -> None:
        info = HfApi().model_info(name, revision=revision)
        for file in filter_repo_objects((each.rfilename for each in info.siblings or []), **patterns):
            hf_hub_download(name, file, revision=revision, tqdm_class=_bar(on_bytes))

    try:
        snapshot = Path(snapshot_download(name, revision=revision, tqdm_class=_bar(on_bytes), **patterns))
        get_cached_repo_tree(name, revision=snapshot.name)
    except CachedRepoTreeNotFoundError:  # The snapshot came from the cache unchecked, and may lack files.
        with suppress(OfflineModeIsEnabled, httpx2.TransportError, HfHubHTTPError):
            file_by_file()
    except LocalEntryNotFoundError as error:
        cause = error.__cause__
        if not (isinstance(cause, HfHubHTTPError) and "/tree/" in cause.response.url.path):
            raise
        file_by_file()
        return Path(snapshot_download(name, revision=revision, local_files_only=True, **patterns))
    return snapshot


def _bar(on_bytes: OnBytes) -> Any:
    """Return a tqdm class that reports bytes instead of drawing them."""
    lock = threading.Lock()
    furthest = 0

    class ReportingBar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            kwargs.pop("name", None)
            super().__init__(*args, **{**kwargs, "disable": False, "file": io.StringIO()})

        def display(self, *_: Any, **__: Any) -> bool:
            nonlocal furthest
            with lock:
                if self.unit == "B" and self.total and self.n > furthest:
                    furthest = self.n
                    on_bytes(int(self.n), int(self.total))
            return False

    return ReportingBar
