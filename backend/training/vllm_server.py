"""A stock vLLM server, sampling from an adapter that it reads from a folder.

TRL's own server mode overwrites the server's weights, so it can hold only one version of the policy.
"""

import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.sampling import Draw

_TIMEOUT = httpx.Timeout(3600, connect=10)
# Left out, these would come from the model's generation_config.json.
_WHOLE_DISTRIBUTION = {"n": 1, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}
_HOW_TO_START = (
    "The server needs --enable-lora, a --max-lora-rank of at least lora.rank, "
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, and the run's folder at the same path."
)


@dataclass(frozen=True)
class AdapterServer:
    """The `Vllm` of one adapter on a server."""

    http: httpx.Client
    name: str
    end_token_ids: list[int]
    temperature: float
    width: int

    def generate(self, prompts: list[list[int]], limit: int, options: dict[str, Any]) -> list[list[Draw]]:
        body = {
            "model": self.name,
            "prompt": prompts,
            "max_tokens": limit,
            "temperature": self.temperature,
            "stop_token_ids": self.end_token_ids,
            "logprobs": 0,
            "return_token_ids": True,
            **_WHOLE_DISTRIBUTION,
            **options,
        }
        choices = sorted(_post(self.http, "completions", body).json()["choices"], key=lambda c: c["index"])
        if cut := {each["finish_reason"] for each in choices} - {"stop", "length"}:
            raise RollboardError(f"vLLM broke a reply off ({cut.pop()}), which is not the policy's doing.")
        return [
            [
                (token, math.nan if value is None else value)
                for token, value in zip(each["token_ids"], each["logprobs"]["token_logprobs"], strict=True)
            ]
            for each in choices
        ]

    def require_processed_log_probs(self) -> None:
        """The only token that is allowed must be reported as certain."""
        token = self.end_token_ids[0]
        (((_, log_prob),),) = self.generate([[token]], 1, {"allowed_token_ids": [(token + 1) % self.width]})
        if not abs(log_prob) < 1e-4:
            raise RollboardError(
                "The vLLM server does not report the probabilities that it samples from. "
                "Restart it with --logprobs-mode processed_logprobs."
            )


@contextmanager
def serving_adapter(
    url: str, run: str, folder: Path, model: LoadedModel, temperature: float
) -> Iterator[AdapterServer]:
    """Have the server load an adapter, and unload it on exit. Its name is new, since caches go by name."""
    name = f"{_prefix(run)}{uuid.uuid4().hex}"
    width = int(model.network.get_output_embeddings().weight.shape[0])
    with _connect(url, _TIMEOUT) as http:
        try:
            _post(http, "load_lora_adapter", {"lora_name": name, "lora_path": str(folder)})
        except RollboardError as error:
            raise RollboardError(f"{error} {_HOW_TO_START}") from error
        try:
            server = AdapterServer(http, name, sorted(model.end_token_ids), temperature, width)
            server.require_processed_log_probs()
            yield server
        finally:
            with suppress(RollboardError):
                _post(http, "unload_lora_adapter", {"lora_name": name})


def unload_adapters(url: str, run: str) -> None:
    """Unload what a run's killed samplers have left on the server, if it can be reached."""
    with (
        _connect(url, httpx.Timeout(5)) as http,
        suppress(httpx.HTTPError, RollboardError, ValueError, KeyError),
    ):
        for name in [each["id"] for each in http.get("models").json()["data"]]:
            if name.startswith(_prefix(run)):
                _post(http, "unload_lora_adapter", {"lora_name": name})


def _prefix(run: str) -> str:
    return f"rollboard-{run}-"


def _connect(url: str, timeout: httpx.Timeout) -> httpx.Client:
    return httpx.Client(base_url=f"{url.rstrip('/').removesuffix('/v1')}/v1", timeout=timeout)


def _post(http: httpx.Client, path: str, body: dict[str, Any]) -> httpx.Response:
    try:
        response = http.post(path, json=body)
    except httpx.HTTPError as error:
        raise RollboardError(f"The vLLM server at {http.base_url} did not answer: {error!r}.") from error
    if response.is_error:
        raise RollboardError(
            f"vLLM refused /v1/{path} with HTTP {response.status_code}: {response.text[:500]}"
        )
    return response
