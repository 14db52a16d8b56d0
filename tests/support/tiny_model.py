"""Tiny random chat models, built on the spot."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.envs.tasks.bank.callers import answer_key
from rollboard.backend.training.models.download import ModelFiles
from rollboard.backend.training.models.hardware import Hardware
from rollboard.backend.training.models.loading import load_model
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.sampling import Decoding, LocalSampler

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def build_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    texts = [f'{wording}\n{{"tool": "{tool}"}}' for wording, tool in sorted(answer_key().items())]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    options = {
        "special_tokens": ["<pad>", "<s>", "</s>"],
        "initial_alphabet": alphabet,
        "show_progress": False,
    }
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=600, **options))
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>", chat_template=TEMPLATE
    )


def save_tiny_model(folder, architecture="llama", tokenizer=None, **changes):
    """Save a two-layer model with seeded weights, and its tokenizer. `changes` go to its config."""
    tokenizer = tokenizer or build_tokenizer()
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 16}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {"vocab_size": len(tokenizer) + 8, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(architecture, initializer_range=0.15, **sizes | heads | tokens | changes)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    # LoRA leaves the output layer alone, and with small weights there no reply could become likely.
    model.lm_head.weight.data *= 2.5
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def load(folder, precision="float32", **compute):
    """Load a saved model on `DEVICE`. `compute` holds fields of `ComputeSettings`."""
    return load_model(
        ModelFiles(str(folder), None, folder), Hardware(DEVICE, precision), ComputeSettings(**compute)
    )


def on_device(values):
    return torch.tensor(values, device=DEVICE)


def generate_greedy(model, prompt, tokens):
    """Return transformers' own greedy reply."""
    options = {"max_new_tokens": tokens, "do_sample": False, "eos_token_id": None}
    return model.network.eval().generate(on_device([prompt]), **options)[0, len(prompt) :].tolist()


def sample_ids(model, prompts, cache=None, settings=None):
    """Return the token ids that the in-process sampler draws: greedily, unless there are `settings`."""
    samples, decoding = {}, Decoding(settings or SamplingSettings(), greedy=settings is None)
    LocalSampler(model, decoding, cache or PrefixCache(model)).sample(prompts, samples.__setitem__)
    return [samples[index].token_ids for index in range(len(prompts))]
