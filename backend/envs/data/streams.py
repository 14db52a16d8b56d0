"""Stream the rows of Hub datasets and Parquet files through `datasets`."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.rows import Row, Rows

_HUB_TIMEOUT_SECONDS = 20
_TABLE_FORMATS = ("parquet", "arrow", "json", "csv")


def parquet_rows(path: Path) -> Rows:
    with _as_bad_input("it is not a whole Parquet file"):
        files = glob.escape(str(path))
        yield from _to_rows(
            _import_datasets().load_dataset("parquet", data_files=files, split="train", streaming=True)
        )


def hub_rows(name: str, config: str | None, split: str) -> Rows:
    """Stream one split of a Hub dataset that is stored as a table. Any failure is a BadInput."""
    with _as_bad_input("it could not be read from the Hub"):
        datasets = _import_datasets()
        # The prefix keeps a local folder of that name from being read instead. Scripts are never run.
        address, revision = f"hf://datasets/{name}", _fetch_revision(name)
        configs = datasets.get_dataset_config_names(address, revision=revision)
        try:
            builder = datasets.load_dataset_builder(address, config, revision=revision)
        except ValueError:
            if config in configs or (config is None and len(configs) < 2):
                raise
            raise BadInput(f"set dataset.config to one of: {', '.join(configs)}.") from None
        if builder.name not in _TABLE_FORMATS:
            raise BadInput(f"it is stored as {builder.name}, and not as Parquet, Arrow, JSON or CSV.")
        if split not in (splits := list(map(str, builder.config.data_files))):
            raise BadInput(f"there is no split {split!r}. Choose from: {', '.join(splits)}.")
        if builder.name == "csv":  # Or pandas would read 007 as 7, and NA as nothing.
            names: Any = next(iter(builder.as_streaming_dataset(split)), {})
            text = datasets.Features(dict.fromkeys(names, datasets.Value("string")))
            builder = datasets.load_dataset_builder(
                address, config, revision=revision, features=text, na_filter=False
            )
        yield from _to_rows(builder.as_streaming_dataset(split))


def _fetch_revision(name: str) -> str | None:
    """Return the dataset's latest commit, or raise BadInput that says why the Hub would not give it.

    This is asked first, because `datasets` would retry for long and then fall back to any copy in its cache.
    """
    from huggingface_hub import HfApi, errors

    from rollboard.backend.core.hub_client import call_hub

    try:
        return call_hub(lambda: HfApi().dataset_info(name, timeout=_HUB_TIMEOUT_SECONDS)).sha
    except errors.RepositoryNotFoundError:
        raise BadInput(
            "the Hub has no such dataset, or it is private or gated. "
            "Check the spelling, or set HF_TOKEN on the runner."
        ) from None
    except errors.HfHubHTTPError as error:
        if (status := error.response.status_code) in (401, 403):
            raise BadInput(f"the Hub refused the runner (HTTP {status}). Check its HF_TOKEN.") from error
        raise BadInput(f"the Hub answered HTTP {status}. Try again later, or use a file.") from error
    except Exception as error:
        raise BadInput(
            f"the Hub cannot be reached ({type(error).__name__}). "
            "Check the runner's network, HF_ENDPOINT and HF_HUB_OFFLINE, or use a file."
        ) from error


def _to_rows(stream: Any) -> Rows:
    if stream.features is not None:
        stream = stream.decode(False)  # A column of pictures must not need a picture library.
    for number, cells in enumerate(stream, start=1):
        yield Row(f"row {number}", cells)


def _import_datasets() -> Any:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # A usage ping, sent even for a local file.
    datasets.config.USE_PARQUET_EXPORT = False  # Asks another host for what the files say too.
    datasets.config.STREAMING_READ_MAX_RETRIES = datasets.config.STREAMING_OPEN_MAX_RETRIES = 3
    return datasets


@contextmanager
def _as_bad_input(cause: str) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except ModuleNotFoundError as error:
        raise BadInput(f"the runner lacks {error.name}. Install Rollboard with its train extra.") from None
    except Exception as error:  # The libraries raise many kinds.
        detail = str(error).strip().partition("\n")[0][:300]
        raise BadInput(f"{cause} ({type(error).__name__}: {detail}).") from error
