"""Upload an export to the Hub as one commit."""

from fnmatch import fnmatch
from pathlib import Path

from httpx2 import HTTPError
from huggingface_hub import CommitOperationAdd, HfApi, ModelInfo
from huggingface_hub import get_token as get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled, RepositoryNotFoundError

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.hub_client import install_timeouts
from rollboard.backend.core.urls import is_header_safe
from rollboard.backend.schemas.exports import Export

_TIMEOUT_SECONDS = 30
# Left beside an export, one of these could be loaded in its place.
_CONFLICTS = (
    "adapter_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model*.bin",
)
_LOG_IN = "Set HF_TOKEN to a token with write access where the runner starts, or run `hf auth login` there."


def upload(export: Export, repository: str, card: str, token: str | None) -> tuple[str, bool]:
    """Upload an export with `card` as its README, and return the repository's URL and whether it is public.

    A missing repository is created. Raises RollboardError, with advice, if the Hub refuses or cannot be
    reached, if a private upload would go to a public repository, or if the repository holds another kind of
    model.
    """
    if not token or not is_header_safe(token):
        raise RollboardError(f"The runner has no usable Hub token. {_LOG_IN}")
    api = HfApi(token=token)
    install_timeouts()
    try:
        info = _find_or_create(api, repository, export.public)
        _check_repository(info, export)
        contents: dict[str, Path | bytes] = {
            each.name: Path(export.folder, each.name) for each in export.files
        }
        contents["README.md"] = card.encode()
        api.create_commit(
            repository,
            [CommitOperationAdd(name, content) for name, content in contents.items()],
            commit_message=f"Upload {export.name} of run {export.run_id}",
        )
    except Exception as error:
        if advice := _explain_error(error, repository):
            raise RollboardError(advice) from error
        raise
    return f"{api.endpoint}/{repository}", not info.private


def _find_or_create(api: HfApi, repository: str, public: bool) -> ModelInfo:
    try:
        return api.model_info(repository, timeout=_TIMEOUT_SECONDS)
    except RepositoryNotFoundError:
        api.create_repo(repository, private=not public, exist_ok=True)
        return api.model_info(repository, timeout=_TIMEOUT_SECONDS)


def _check_repository(info: ModelInfo, export: Export) -> None:
    if not info.private and not export.public:
        raise RollboardError(
            f"{export.hub} is a public repository, so nothing was sent. "
            "To publish, ask for a public upload (--public); otherwise choose another name."
        )
    ours = {file.name for file in export.files}
    for name in (each.rfilename for each in info.siblings or []):
        if name not in ours and any(fnmatch(name, pattern) for pattern in _CONFLICTS):
            raise RollboardError(
                f"{export.hub} holds another kind of model ({name}), which could be loaded in place of "
                "this one, so nothing was sent. Choose another name, or delete that file on the Hub."
            )


def _explain_error(error: BaseException | None, repository: str) -> str | None:
    """Explain a Hub failure, or return None. A large file's failure is wrapped in another error."""
    if error is None:
        return None
    if isinstance(error, HfHubHTTPError):
        if (status := error.response.status_code) == 401:
            return f"The Hub refused the runner's token (401). {_LOG_IN}"
        if status == 403:
            said = f" The Hub says: {error.server_message}" if error.server_message else ""
            return f"The runner's token may not write to {repository} (403). Check the owner. {_LOG_IN}{said}"
        return f"The Hub answered HTTP {status}: {error.server_message or 'no reason given'}"
    if isinstance(error, OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set on the runner. Unset it to upload."
    if isinstance(error, HTTPError):
        return f"The Hub could not be reached: {error}. Check the runner's network and HF_ENDPOINT."
    return _explain_error(error.__cause__, repository)
