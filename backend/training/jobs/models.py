"""Loading a model for a job, with progress, provenance and a readable cause when it fails."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RepositoryNotFoundError

from rollboard.backend.config.checks import check_runnable
from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.config.spec import RunSpec, SamplingSettings
from rollboard.backend.core.episodes import JsonObject, Reply
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.policy import Policy, PolicyFailure, ReplyCallback, Request
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.task import Task
from rollboard.backend.training.jobs.job import Job
from rollboard.backend.training.models.chat_template import set_template_arguments
from rollboard.backend.training.models.download import fetch_model
from rollboard.backend.training.models.hardware import detect_hardware
from rollboard.backend.training.models.loading import LoadedModel, load_model, whole_class
from rollboard.backend.training.models.memory import fit_batch_tokens
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.models.self_check import load_verified, verify_prefix_sharing

logger = logging.getLogger(__name__)

_ADVICE = {
    GatedRepoError: "It is gated: accept its terms on the Hub and set HF_TOKEN on the runner.",
    RepositoryNotFoundError: "The Hub has no such model. Check the name; a private one needs HF_TOKEN.",
    LocalEntryNotFoundError: "It is not cached and the Hub did not send it. Check the name and the network.",
}

OnProgress = Callable[[str, int, int], None]


def open_model(job: Job, reference: str, on_progress: OnProgress, in_float32: bool = False) -> LoadedModel:
    """Download and load one of the spec's models, and check the shared-prefix path on it."""
    check_runnable(job.spec)
    hardware = detect_hardware(job.spec.compute)

    def on_bytes(done: int, total: int) -> None:
        on_progress(f"Downloading the model: {done / 1e6:.0f} of {total / 1e6:.0f} MB", done, total)

    try:
        on_progress("Looking for the model", 0, 0)
        trusted = job.spec.compute.trust_remote_code
        files = fetch_model(job.sources[reference], on_bytes, revision=job.model_revision, with_code=trusted)
        on_progress("Loading the model", 0, 0)
        model = load_model(files, hardware, job.spec.compute, in_float32)
    except Exception as error:
        raise _load_error(reference, error) from error
    set_template_arguments(model.tokenizer, job.spec.sampling.chat_template_kwargs)
    verify_prefix_sharing(model)
    if model.device == "cuda":
        fit_batch_tokens(model, _free_gpu_bytes(job.spec, model), job.spec.compute.activation_checkpointing)
    logger.info("Loaded %s on %s in %s", reference, hardware.device, _precision(model))
    return model


def _free_gpu_bytes(spec: RunSpec, model: LoadedModel) -> float:
    """Return what will be free once vLLM and the optimiser have taken theirs."""
    free, total = map(float, torch.cuda.mem_get_info())
    if spec.kind == "train" and spec.compute.vllm == "colocate":
        free -= spec.compute.vllm_memory_share * total
    if spec.kind == "train" and spec.tuning == "full":
        free -= model.network.num_parameters() * (16 if spec.grpo.beta else 12)
    return free


def _precision(model: LoadedModel) -> str:
    return "float32 with bf16 products" if model.multiplies_in_bf16 else model.hardware.precision


def model_facts(model: LoadedModel) -> JsonObject:
    """Return what the run's provenance records of its model."""
    return {
        "model": model.files.name,
        "model_revision": model.files.revision,
        "adapter": None if model.files.adapter is None else str(model.files.adapter),
        "device": model.device,
        "dtype": _precision(model),
        "quantization": "4bit" if model.is_4bit else "none",
        "shared_prefixes": model.shares_prefixes,
        **({"whole_class": name} if (name := whole_class(model.network, model.files)) else {}),
    }


def greedy_policy(job: Job, model: LoadedModel) -> ModelPolicy:
    """Return the policy by which a model is measured, on the validation split or the held-out one."""
    return ModelPolicy(model, job.spec.sampling, job.rollout_runner.task.is_complete, greedy=True)


def sampled_policy(job: Job, greedy: ModelPolicy) -> Policy:
    """Return the same model, sampling from its whole distribution at the evaluation's temperature."""
    # Top-p and top-k are training's. Left in, they would set runs apart that evaluate alike.
    decoding = {"temperature": job.spec.evaluation.effective_temperature, "top_p": 1.0, "top_k": 0}
    settings = greedy.settings.model_copy(update=decoding)
    return _SeededPolicy(replace(greedy, settings=settings, greedy=False), job.spec.seed)


@dataclass(frozen=True)
class _SeededPolicy:
    """Seeds each batch from its own requests, so that nothing played before it changes its replies."""

    policy: ModelPolicy
    seed: int
    gains_from_batches = True

    def reply(self, requests: Sequence[Request]) -> list[Reply | PolicyFailure]:
        self._seed(requests)
        return self.policy.reply(requests)

    def stream(self, requests: Sequence[Request], deliver: ReplyCallback) -> None:
        self._seed(requests)
        self.policy.stream(requests, deliver)

    def _seed(self, requests: Sequence[Request]) -> None:
        torch.manual_seed(derive_seed(self.seed, *(each.seed for each in requests)))


def model_on_cpu(source: str, quantization: Literal["none", "4bit"] = "none") -> LoadedModel:
    """Load a model for play outside the queue. It uses the CPU, since a GPU's memory belongs to the runs."""
    return load_verified(fetch_model(source), ComputeSettings(device="cpu", quantization=quantization))


def policy_on_cpu(source: str, spec: RunSpec, task: Task) -> ModelPolicy:
    try:
        model = model_on_cpu(source, spec.compute.quantization)
    except Exception as error:
        raise _load_error(source, error) from error
    set_template_arguments(model.tokenizer, spec.sampling.chat_template_kwargs)
    return ModelPolicy(model, spec.sampling, task.is_complete, greedy=True)


def judge_policy(
    source: str, sampling: SamplingSettings, device: Literal["auto", "cpu", "cuda"]
) -> ModelPolicy:
    try:
        model = load_verified(fetch_model(source), ComputeSettings(device=device))
    except Exception as error:
        raise _load_error(source, error) from error
    return ModelPolicy(model, sampling, lambda _: False, greedy=True)


def _load_error(reference: str, error: Exception) -> RollboardError:
    advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), "")
    if "trust_remote_code" in str(error):
        return RollboardError(
            f"The model {reference} needs its own Python code. A run may use that with "
            "compute.trust_remote_code, if the runner's settings allow it. Forks and previews never do."
        )
    return RollboardError(f"The model {reference} could not be loaded. {advice}\n{error}")
