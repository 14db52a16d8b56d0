"""Checks of a spec against itself and the installed packages, as far as they can go without torch."""

from importlib.util import find_spec

from rollboard.backend.config.spec import SCRIPTED_POLICIES, RunSpec
from rollboard.backend.config.trl_fields import (
    check_no_secrets,
    check_trl_fields,
    corrects_for_sampler,
    trl_drives_vllm,
)
from rollboard.backend.core.errors import BadInput


def check_runnable(spec: RunSpec) -> None:
    """Raise BadInput if settings conflict, may hold a secret, or need a package that is not installed."""
    check_no_secrets(spec)
    if spec.kind == "train":
        _check_compute_conflicts(spec)
        check_trl_fields(spec)
    if spec.compute.device == "cpu":
        require_gpu_for(spec, "compute.device is cpu")
    if settings := bitsandbytes_settings(spec):
        require_package("bitsandbytes", settings[0])
    if spec.kind == "train" and trl_drives_vllm(spec):
        require_package("vllm", "compute.vllm")
    if spec.task in ("math", "dataset") and spec.dataset.grader == "math":
        require_package("math_verify", "task" if spec.task == "math" else "dataset.grader", "train")


def needs_probe(spec: RunSpec) -> bool:
    """Return whether `training.support.require_support`, which loads torch, could refuse anything more."""
    compute = spec.compute
    may_lack_hardware = compute.device == "cuda" or (
        compute.device == "auto" and compute.dtype in ("fp16", "bf16")
    )
    return bool(
        (loads_a_model(spec) and may_lack_hardware)
        or bitsandbytes_settings(spec)
        or (spec.kind == "train" and (compute.vllm != "off" or spec.trl))
    )


def loads_a_model(spec: RunSpec) -> bool:
    return spec.kind == "train" or any(name not in SCRIPTED_POLICIES for name in spec.evaluation.policies)


def bitsandbytes_settings(spec: RunSpec) -> list[str]:
    """Return the names of the settings that make this run need bitsandbytes."""
    trains, optim = spec.kind == "train", str(spec.trl.get("optim"))
    used = {
        "compute.quantization": loads_a_model(spec) and spec.compute.quantization != "none",
        "compute.optimizer": trains and spec.compute.optimizer != "adamw",
        "trl.optim": trains and optim.endswith("bit"),
    }
    return [setting for setting, is_used in used.items() if is_used]


def require_gpu_for(spec: RunSpec, no_gpu_reason: str) -> None:
    """Raise BadInput for the first training setting that needs a GPU. Call it where there is none."""
    if spec.kind != "train":
        return
    # Paged optimisers are refused because bitsandbytes would only warn, and go on without paging.
    for setting, needs_gpu, what, fix in (
        ("compute.vllm", trl_drives_vllm(spec), "vLLM", "Set it to off."),
        ("compute.optimizer", spec.compute.optimizer.startswith("paged"), "paging", "Set it to adamw_8bit."),
        ("trl.optim", str(spec.trl.get("optim")).startswith("paged"), "paging", "Choose an unpaged one."),
        ("trl.tf32", spec.trl.get("tf32") is True, "TF32", "Remove it."),
    ):
        if needs_gpu:
            raise BadInput(f"{setting}: {what} needs a CUDA GPU, but {no_gpu_reason}. {fix}")


def _check_compute_conflicts(spec: RunSpec) -> None:
    compute = spec.compute
    if spec.tuning == "full" and compute.quantization != "none":
        raise BadInput(
            "compute.quantization: 4-bit weights cannot train. Set it to none, or set tuning to lora."
        )
    if compute.processes > spec.grpo.prompts_per_step:
        raise BadInput("compute.processes: each needs a group to play. Raise grpo.prompts_per_step.")
    if spec.rollouts.ahead:
        _check_sampling_ahead(spec)
    if compute.processes > 1 and trl_drives_vllm(spec):
        raise BadInput("compute.processes: vLLM serves one training process. Set it to 1, or turn vLLM off.")
    if compute.vllm != "off" and spec.rollouts.constrained:
        _check_constrained_vllm(spec)
    if compute.vllm == "server" and compute.vllm_url is None:
        raise BadInput("compute.vllm_url: give the server's address, or set compute.vllm to colocate or off.")
    if compute.vllm != "server" and compute.vllm_url is not None:
        raise BadInput(
            "compute.vllm_url: it is used only when compute.vllm is server. Set that, or remove it."
        )


def _check_sampling_ahead(spec: RunSpec) -> None:
    if spec.tuning == "full":
        raise BadInput("rollouts.ahead: samplers are sent an adapter at each step. Set tuning to lora.")
    if spec.compute.vllm == "colocate":
        raise BadInput(
            "rollouts.ahead: a colocated vLLM belongs to the learner. Set compute.vllm to server or off."
        )
    if not corrects_for_sampler(spec):
        raise BadInput(
            "rollouts.ahead: older replies must be corrected for. That needs sampling.top_p 1, "
            "sampling.top_k 0, and trl.vllm_importance_sampling_correction left on."
        )


def _check_constrained_vllm(spec: RunSpec) -> None:
    if spec.sampling.top_p < 1 or spec.sampling.top_k:
        raise BadInput(
            "rollouts.constrained: vLLM would apply top-p and top-k before a schema's mask, not after it. "
            "Set sampling.top_p to 1 and sampling.top_k to 0, or set compute.vllm to off."
        )
    if spec.trl.get("vllm_enable_sleep_mode") is True:
        raise BadInput(
            "trl.vllm_enable_sleep_mode: under rollouts.constrained, vLLM would load its weights again for "
            "each token that it chooses. Remove it."
        )


def require_package(name: str, setting: str, extra: str | None = None) -> None:
    """Raise BadInput for `setting`, with the command that installs the extra, if the package is missing."""
    if find_spec(name) is None:
        extra = extra or name
        raise BadInput(
            f"{setting}: the runner lacks the package {name}. Install Rollboard with its {extra} extra: "
            f'pip install ".[{extra}]" in a checkout, or pip install "rollboard[{extra}] @ URL".'
        )
