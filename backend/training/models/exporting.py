"""Writing an export's files. Only the files that are named here are copied out of a checkpoint."""

import json
import math
import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load, save_file

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.core import locks
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.core.secrets import WITHHELD, known_secrets, redact_json, replacer
from rollboard.backend.envs.exported import describe_plainly
from rollboard.backend.integrations.export.folder import ExportOrder
from rollboard.backend.integrations.export.privacy import strip_paths
from rollboard.backend.schemas.agent_file import AGENT_FILE
from rollboard.backend.schemas.exports import ExportKind
from rollboard.backend.training.models.architectures import ARCHITECTURES, Architecture
from rollboard.backend.training.models.chat_template import set_template_arguments, template_accepts
from rollboard.backend.training.models.download import ModelFiles, fetch_model
from rollboard.backend.training.models.hardware import Hardware
from rollboard.backend.training.models.loading import load_model, load_tokenizer

_MODEL_FILES = ("config.json", "generation_config.json", "model*.safetensors", "model.safetensors.index.json")
_CONFIGS = ("config.json", "generation_config.json", "tokenizer_config.json")
_MERGE_TOLERANCE = 1e-3  # Of the largest logit.


def write_export(order: ExportOrder, kind: ExportKind, scratch: Path) -> Path:
    """Build an export under `scratch`, and return its folder.

    It holds a fully tuned model, an adapter, or an adapter merged into its base, with the tokenizer, the
    agent file and a model card.
    Local paths are removed from its configuration files.
    """
    folder = scratch / "export"
    folder.mkdir(parents=True)
    if kind == "model":
        _copy_files(order.checkpoint, _MODEL_FILES, folder)
        files = ModelFiles(str(order.checkpoint), None, order.checkpoint)
    elif kind == "adapter":
        files = _copy_adapter(order, folder, with_weights=False)
        if order.for_whole_class:
            _name_layers_as_the_base_does(folder, files)
    else:
        files = _copy_adapter(order, scratch / "adapter", with_weights=True)
        # Each merge holds a whole model in memory, so they take turns.
        with locks.try_acquire(order.merge_lock, timeout_seconds=math.inf) or nullcontext():
            _merge(files).save_pretrained(folder, max_shard_size="5GB")
    tokenizer = load_tokenizer(files)
    set_template_arguments(tokenizer, order.template_arguments)
    # Further named templates would otherwise go to a subfolder.
    tokenizer.save_pretrained(folder, save_jinja_files=isinstance(tokenizer.chat_template, str))
    for config in (folder / name for name in _CONFIGS):
        if config.exists():
            _write_json(config, strip_paths(json.loads(config.read_bytes())))
    if order.agent is not None and order.home is not None:
        plain = describe_plainly(order.agent.spec, home := Home(order.home))
        agent = order.agent.model_copy(update={"plain_task": plain}).model_dump(mode="json")
        _write_json(
            folder / AGENT_FILE, redact_json(agent, replacer(known_secrets() | {home.token(): WITHHELD}))
        )
    # The card's snippet must show the prompt in the form that the model was trained on.
    fitting = (card for card in order.cards if card.prompt and template_accepts(tokenizer, card.prompt))
    (folder / "README.md").write_bytes(next(fitting, order.cards[0]).text.encode())
    return folder


def _copy_files(checkpoint: Path, patterns: tuple[str, ...], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for pattern in patterns:
        for file in checkpoint.glob(pattern):
            shutil.copyfile(file, folder / file.name)
    if not (weights := list(folder.glob("*.safetensors"))):
        raise RollboardError("The checkpoint holds no weights.")
    for file in weights:
        try:
            safe_open(file, "pt")
        except Exception as error:
            raise RollboardError(f"The checkpoint's {file.name} is damaged: {error}.") from error


def _copy_adapter(order: ExportOrder, folder: Path, with_weights: bool) -> ModelFiles:
    """Copy the adapter to `folder`, pinned to the run's base model and revision, and fetch that base."""
    _copy_files(order.checkpoint, ("adapter_model.safetensors", "tokenizer*", "chat_template.jinja"), folder)
    config = strip_paths(json.loads((order.checkpoint / "adapter_config.json").read_bytes()))
    # An adapter that the run only trained further may name no revision.
    pinned = {"base_model_name_or_path": order.base, "revision": order.revision}
    _write_json(folder / "adapter_config.json", config | pinned)
    try:
        return fetch_model(str(folder), with_weights=with_weights)
    except Exception as error:
        raise RollboardError(
            f"It needs the base model {order.base} as the run had it, which could not be fetched: {error}"
        ) from error


def _name_layers_as_the_base_does(folder: Path, files: ModelFiles) -> None:
    """Fit a text model's adapter to the multimodal checkpoint that holds it, which servers load."""
    text = json.loads((files.folder / "config.json").read_bytes()).get("text_config") or {}
    if name := ARCHITECTURES.get(str(text.get("model_type")), Architecture()).text_model_name:
        weights, settings = folder / "adapter_model.safetensors", folder / "adapter_config.json"
        config, saved = json.loads(settings.read_bytes()), load(weights.read_bytes())
        if isinstance(targets := config["target_modules"], list):  # Endings, which then fit either class.
            _write_json(settings, config | {"target_modules": [e.removeprefix("model.") for e in targets]})
        renamed = {
            key.replace(".model.layers.", f".model.{name}.layers.", 1): each for key, each in saved.items()
        }
        save_file(renamed, weights, {"format": "pt"})


def _merge(files: ModelFiles) -> Any:
    """Merge the adapter into its base, and check that the logits stay the same.

    It is done in float32, because 16 bits would round much of a small adapter away.
    """
    network = load_model(files, Hardware("cpu", "float32"), ComputeSettings(device="cpu")).network.eval()
    probe = torch.arange(16)[None]
    with torch.no_grad():
        before = network(probe).logits
        merged = network.merge_and_unload(safe_merge=True)
        gap = (merged(probe).logits - before).abs().max()
    if not gap <= _MERGE_TOLERANCE * before.abs().max():
        raise RollboardError(
            f"Merging moved the model's logits by {gap:.2g}, as when an adapted layer shares its weights "
            "with another. Export the adapter instead."
        )
    for weight in merged.parameters():
        # The CPU layers store theirs transposed, and transformers cannot save a tied weight like that.
        weight.data = weight.data.contiguous()
    return merged


def _write_json(file: Path, value: object) -> None:
    file.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
