"""A few GRPO steps of a small random model, by which two ways of computing them can be compared."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer, models
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Reply
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.advantages import WeightedCall
from rollboard.backend.training.distributed import SINGLE_PROCESS, World
from rollboard.backend.training.learner import Learner
from rollboard.backend.training.models.adapters import prepare_to_train, trainable_weights
from rollboard.backend.training.models.download import ModelFiles
from rollboard.backend.training.models.hardware import detect_hardware
from rollboard.backend.training.models.loading import LoadedModel, load_model
from rollboard.backend.training.models.sampling import Prompt, Sample
from rollboard.backend.training.models.scoring import plain_scores
from rollboard.backend.training.trl_config import grpo_config

_WORDS, _UPDATES, _REPLY_TOKENS = 256, 3, 8
_MAX_STEPS = 24  # fp16 skips steps until it has found its scale.
_PROMPTS = [[*range(10, 70), *range(100 + 10 * group, 104 + 11 * group)] for group in range(4)]


class Trial(NamedTuple):
    sampling_gap: float  # The most that a sampled token's log-probability differs from a plain pass's.
    gradient: torch.Tensor  # Of the first update.
    update: torch.Tensor  # What all updates did to the weights.


def save_random_model(folder: Path) -> None:
    """Its weights are exact in bf16, so that every precision starts from the same ones."""
    words = Tokenizer(models.WordLevel({f"w{number}": number for number in range(_WORDS)}, unk_token="w3"))
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    tokenizer: Any = PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="w0", eos_token="w2", chat_template=template
    )
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": _WORDS}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = AutoConfig.for_model("llama", initializer_range=0.08, pad_token_id=0, **sizes, **heads)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def run_trial(folder: Path, compute: dict[str, Any], world: World = SINGLE_PROCESS) -> Trial:
    """Train the model in `folder` on fixed replies, and then sample from it. `compute` holds its settings."""
    grpo = {
        "prompts_per_step": 4,
        "group_size": 4,
        "learning_rate": 1e-3,
        "beta": 0.1,
        "schedule": "constant",
    }
    grpo |= {"warmup_fraction": 0, "max_grad_norm": 1e9}
    # vLLM's correction would want its own probabilities of the fixed replies.
    trl = {"vllm_importance_sampling_correction": False} if "vllm" in compute else {}
    values = {"grpo": grpo, "compute": compute, "trl": trl, "sampling": {"max_reply_tokens": _REPLY_TOKENS}}
    spec = RunSpec.model_validate({"task": "bank", "model": str(folder), "steps": _MAX_STEPS, **values})
    model = load_model(ModelFiles(str(folder), None, folder), detect_hardware(spec.compute), spec.compute)
    if model.shares_prefixes != spec.compute.shared_prefixes:
        raise RollboardError("The model did not take this path.")
    prepare_to_train(model, spec)
    weights, generator = trainable_weights(model), torch.Generator().manual_seed(0)
    for weight in weights:  # The same on every device, and with no gradient that is 0 by construction.
        weight.data.copy_(0.02 * torch.randn(weight.shape, generator=generator))
    before = _flatten(weights)
    config = grpo_config(spec, model.hardware, _MAX_STEPS, folder / "output", context=256)
    learner = Learner(model, config, 1, world)
    gradient = _train(learner, weights)
    return Trial(_measure_sampling(learner), gradient, _flatten(weights) - before)


def _flatten(tensors: list[Any]) -> torch.Tensor:
    return torch.cat([each.detach().flatten().float().cpu() for each in tensors])


def _train(learner: Learner, weights: list[torch.nn.Parameter]) -> torch.Tensor:
    calls = []
    for group, prompt in enumerate(_PROMPTS):
        for member, advantage in enumerate((1.0, -1.0, 0.5, -0.5)):
            ids = [200, 201 + member // 2, *range(210 + 5 * member, 212 + 5 * member + group)]
            reply = Reply(text="", prompt_ids=prompt, token_ids=ids, log_probs=[math.nan] * len(ids))
            calls.append(WeightedCall(reply, advantage, group))
    seen: list[torch.Tensor] = []
    applied = []
    with register_optimizer_step_pre_hook(lambda *_: seen.append(_flatten([e.grad for e in weights]))):
        for _ in range(_MAX_STEPS):
            if math.isfinite(learner.step(calls)["grad_norm"]):
                applied.append(seen[-1])
            if len(applied) == _UPDATES:
                return applied[0]
    raise RollboardError("Its gradients are not finite.")


def _measure_sampling(learner: Learner) -> float:
    samples: dict[int, Sample] = {}
    prompts = [Prompt(ids, _REPLY_TOKENS, lambda reply: len(reply) == _REPLY_TOKENS) for ids in _PROMPTS * 4]
    learner.sampler().sample(prompts, samples.__setitem__)
    replies = [
        Reply(text="", prompt_ids=prompts[index].ids, token_ids=each.token_ids)
        for index, each in samples.items()
    ]
    reported = torch.tensor([value for each in samples.values() for value in each.log_probs])
    return float(
        (_plain_log_probs(learner.model, replies, learner.config.temperature) - reported).abs().max()
    )


def _plain_log_probs(model: LoadedModel, replies: list[Reply], temperature: float) -> torch.Tensor:
    with model.eval_mode():
        return plain_scores(model, replies, temperature).log_probs.cpu()
