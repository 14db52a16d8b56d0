"""Write an export's model card, its README.md.

Untrusted text goes only into code spans and blocks, where it cannot act as Markdown.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pprint import pformat

import yaml

from rollboard.backend.analysis.verdicts import like_pairs
from rollboard.backend.config.evaluation import GREEDY_SUFFIX
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Message
from rollboard.backend.core.secrets import WITHHELD
from rollboard.backend.core.urls import is_address
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.comparisons import Comparison
from rollboard.backend.schemas.exports import ExportKind
from rollboard.backend.schemas.runs import Checkpoint, Run

_TITLES = {
    "adapter": "LoRA adapter",
    "merged": "Model with a merged LoRA adapter",
    "model": "Fine-tuned model",
}
_SETTINGS = {
    "grpo": ("prompts_per_step", "group_size", "learning_rate", "schedule", "beta", "loss_type"),
    "sampling": ("temperature", "max_reply_tokens"),
    "rollouts": ("mode", "turn_discount", "credit", "exploration", "search_rounds", "expert_joins", "ahead"),
    "warm_start": ("source", "steps"),
    "compute": ("quantization",),
}
_GRPO_ONLY = ("grpo.", "trl.", "rollouts.", "sampling.temperature")
_ADAPTER_SETTINGS = {"r": "lora.rank", "lora_alpha": "lora.alpha", "lora_dropout": "lora.dropout"}
_HUB_DATASET = re.compile(r"(?!.*\.(jsonl?|csv|parquet|gz)$)\w[\w.-]*/\w[\w.-]*", re.ASCII | re.IGNORECASE)
_LOADING_ON_THE_WHOLE_CLASS = """\
config = PeftConfig.from_pretrained(source)
base = AutoModelForImageTextToText.from_pretrained(
    config.base_model_name_or_path, revision=config.revision, dtype="float32"
)
model = PeftModel.from_pretrained(base, source)"""
_SNIPPET = """\
{imports}

source = {source}
tokenizer = AutoTokenizer.from_pretrained(source)
{loading}

messages = {messages}
inputs = tokenizer.apply_chat_template(
    messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
)
output = model.generate(**inputs, max_new_tokens={tokens}, do_sample=False, repetition_penalty=1.0)
print(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))"""


@dataclass(frozen=True)
class CardFacts:
    """Everything that a model card is written from."""

    run: Run
    spec: RunSpec
    checkpoint: Checkpoint
    kind: ExportKind
    base: str | None  # None for a local folder.
    revision: str | None
    adapter: Mapping[str, object]  # adapter_config.json: a run that continues an adapter ignores `lora`.
    comparison: Comparison | None
    prompt: list[Message] | None
    censor: Callable[[str], str]


def render_model_card(facts: CardFacts, repository: str | None) -> str:
    """Return the card as Markdown. Its snippet loads `repository`, or without one the card's own folder.

    The run's name is left out, since a generated name can contain the server's host.
    """
    sections = [_front_matter(facts), *_summary_section(facts), *_usage_section(facts, repository)]
    sections += [*_results_section(facts), *_alerts_section(facts), *_training_section(facts)]
    return "\n\n".join(sections) + "\n"


def _front_matter(facts: CardFacts) -> str:
    is_adapter = facts.kind == "adapter"
    base = {"base_model": facts.base, "base_model_relation": "adapter" if is_adapter else "finetune"}
    data = {
        **(base if facts.base else {}),
        "library_name": "peft" if is_adapter else "transformers",
        "pipeline_tag": "text-generation",
        "tags": [
            "rollboard",
            facts.spec.engine,
            "grpo" if facts.spec.runs_grpo else "sft",
            *(["lora"] if is_adapter else []),
        ],
    }
    return f"---\n{yaml.safe_dump(data, sort_keys=False)}---"


def _summary_section(facts: CardFacts) -> list[str]:
    run, checkpoint = facts.run, facts.checkpoint
    task = "an OpenEnv server's task" if is_address(run.task) else f"the task {_code(facts.censor(run.task))}"
    base = _code(facts.base) if facts.base else "a local folder"
    step = f"after GRPO step {checkpoint.step}" if checkpoint.step else "at step 0, before any GRPO"
    if not facts.spec.runs_grpo:
        step = "after a supervised warm start alone"
    elif checkpoint.name == "trained" and run.provenance.get("trained_chosen_by") == "validation":
        step += f" of {run.step}, chosen on the validation split"
    lines = [
        f"Base model: {base}" + (f", revision {_code(facts.revision)}" if facts.revision else ""),
        f"Checkpoint: {_code(checkpoint.name)}, {step}",
        f"Rollboard run: {_code(run.id)}, status {run.status}",
    ]
    if facts.spec.server:
        lines.append("Environment: a server whose address is withheld")
    if run.provenance.get("adapter"):
        lines.append("Training continued an earlier adapter. The policy `base` below is that adapter")
    return [f"# {_TITLES[facts.kind]} for {task}", "\n".join(f"- {line}." for line in lines)]


def _usage_section(facts: CardFacts, repository: str | None) -> list[str]:
    messages = [{key: facts.censor(str(text)) for key, text in each.items()} for each in facts.prompt or []]
    about = "The messages are a prompt that this run trained on."
    if facts.prompt is None:
        about, messages = "The run stored no training prompt.", [{"role": "user", "content": "Hello."}]
    elif any(WITHHELD in each.get("content", "") for each in messages):
        about += f" Addresses, paths and tokens in it read {_code(WITHHELD)}."
    imports, loader = "from transformers import AutoModelForCausalLM, AutoTokenizer", "AutoModelForCausalLM"
    if facts.kind == "adapter":
        loader = "AutoPeftModelForCausalLM"
        imports = f"from peft import {loader}\nfrom transformers import AutoTokenizer"
        about += "" if facts.base else " The base model must be where `adapter_config.json` says."
    loading = f'model = {loader}.from_pretrained(source, dtype="float32")'
    if facts.kind == "adapter" and "whole_class" in facts.run.provenance:
        imports = "from peft import PeftConfig, PeftModel\n"
        imports += "from transformers import AutoModelForImageTextToText, AutoTokenizer"
        loading = _LOADING_ON_THE_WHOLE_CLASS
    snippet = _SNIPPET.format(
        imports=imports,
        loading=loading,
        source=f'"{repository}"' if repository else '"."  # The folder that holds this file.',
        messages=pformat(messages, width=90, sort_dicts=False).replace("\n", "\n" + " " * len("messages = ")),
        tokens=facts.spec.sampling.max_reply_tokens,
    )
    ending = (
        "Rollboard ends a reply once it holds a complete action, so this may print more than the run did."
    )
    if facts.spec.rollouts.constrained:
        ending = (
            "**In this run the model could give only the task's legal replies.** The code above does not "
            "hold it to them, so it may write others and score lower."
        )
    agent = (
        'To play it as the run did, download this folder and call `rollboard.Agent.load("FOLDER")`. '
        "Its `act(observation)` builds the task's prompt, applies any constraint and returns the action."
    )
    return ["## Use", about, _code_block(snippet, "python"), ending, agent]


def _results_section(facts: CardFacts) -> list[str]:
    heading, name, comparison = "## Held-out results", facts.checkpoint.name, facts.comparison
    if comparison is None:
        return [heading, "**This checkpoint was not evaluated**, and the run has no held-out results."]
    rows = (
        [
            _code(facts.censor(each.name)) + (" **(this checkpoint)**" if each.policy == name else ""),
            *(formatting.percent(each.success_rate), formatting.number(each.mean_reward)),
            *(each.scored, each.invalid, each.unscored),
        ]
        for each in comparison.policies
    )
    parts = [
        _table(["Policy", "Success", "Mean reward", "Scored", "Of those, invalid", "Unscored"], rows),
        f"{_describe_decoding(comparison)} An unscored episode, where the network, a server or a grader "
        "failed, is in no mean.",
    ]
    if all(each.policy != name for each in comparison.policies):
        parts.insert(0, "**This checkpoint was not evaluated.** These are the run's other policies.")
    elif facts.kind == "merged":
        parts.append("This checkpoint was measured as an adapter on its base, before merging in float32.")
    if facts.run.status != "succeeded":
        parts.append("The run had not succeeded when this was written, so policies may have missed cases.")
    if pairs := [pair for pair in like_pairs(comparison) if name in (pair.a, pair.b)]:
        differences = (
            [
                *(_code(facts.censor(each)) for each in (pair.a, pair.b)),
                formatting.case_count(pair),
                formatting.number(pair.delta, "+"),
                formatting.delta_interval(pair),
                pair.verdict,
            ]
            for pair in pairs
        )
        parts.append(_table(["A", "B", "Cases", "Reward, B - A", "95% interval", "B is"], differences))
    return [heading, *parts]


def _describe_decoding(comparison: Comparison) -> str:
    if (sampled := next((each for each in comparison.policies if each.temperature), None)) is None:
        return "Models decoded greedily."
    return (
        f"Models were sampled at {formatting.decoding(sampled.temperature)}, {sampled.samples} per case. "
        f"Rows marked {_code(GREEDY_SUFFIX)} decoded greedily, once."
    )


def _alerts_section(facts: CardFacts) -> list[str]:
    blocks = [_code_block(facts.censor(f"{each.code}: {each.message}"), "text") for each in facts.run.alerts]
    return ["## Alerts", *(blocks or ["The run raised none."])]


def _training_section(facts: CardFacts) -> list[str]:
    spec, provenance = facts.spec, facts.run.provenance
    dumped = spec.model_dump()
    values: dict[str, object] = {key: dumped[key] for key in ("steps", "epochs", "seed")}
    if (source := spec.dataset.source) is not None:
        values["dataset.source"] = source if _HUB_DATASET.fullmatch(source) else "a local file"
    values |= {name: facts.adapter.get(key) for key, name in _ADAPTER_SETTINGS.items()}
    values |= {f"{group}.{key}": dumped[group].get(key) for group, keys in _SETTINGS.items() for key in keys}
    values["sampling.chat_template_kwargs"] = spec.sampling.chat_template_kwargs or None
    if spec.warm_start.source == "none":
        del values["warm_start.steps"]
    elif spec.warm_start.kind == "file":
        values["warm_start.source"] = "a local file"
    # Only numbers and switches: a text among TRL's fields can be a token or a folder.
    values |= {f"trl.{key}": each for key, each in spec.trl.items() if isinstance(each, int | float)}
    if not spec.runs_grpo:
        values = {key: each for key, each in values.items() if not key.startswith(_GRPO_ONLY)}
    values |= {key: provenance.get(key) for key in ("warm_start_examples", "kl_reference", "device", "dtype")}
    if isinstance(versions := provenance.get("versions"), dict):
        values |= {key: versions.get(key) for key in ("rollboard", "trl", "peft", "transformers", "torch")}
    if isinstance(versions := provenance.get("engine_versions"), dict):  # These are what trained it.
        values |= {"engine": spec.engine, "trl": None, "peft": None, **versions}
    rows = ([_code(key), _code(facts.censor(str(each)))] for key, each in values.items() if each is not None)
    return ["## Training", _table(["Setting", "Value"], rows)]


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = " ".join(text.split())
    padded = f" {text} " if "`" in text or not text else text
    return f"{_fence(text, 1)}{padded}{_fence(text, 1)}"


def _code_block(text: str, language: str) -> str:
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in row) + " |" for row in lines)
