"""Models that are loaded on demand outside a run. Adapters of one base share its weights."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.training.models.adapters import load_named_adapter
from rollboard.backend.training.models.chat_template import set_template_arguments
from rollboard.backend.training.models.download import ModelFiles, fetch_model
from rollboard.backend.training.models.loading import LoadedModel, load_tokenizer
from rollboard.backend.training.models.self_check import load_verified

MAX_BASES, MAX_ADAPTERS = 2, 8
_numbers = count()


@dataclass
class _Base:
    model: LoadedModel
    adapters: OrderedDict[object, str] = field(default_factory=OrderedDict)  # PEFT's name for each.


class ModelShelf:
    """Keeps the most recently used models. Use one at a time: they take turns in one network."""

    def __init__(self) -> None:
        self._bases = OrderedDict[object, _Base]()
        self._files: dict[object, ModelFiles] = {}
        self._tokenizers: dict[object, object] = {}

    @contextmanager
    def use(
        self,
        source: str,
        compute: ComputeSettings,
        arguments: Mapping[str, object],
        revision: str | None = None,
    ) -> Iterator[LoadedModel]:
        """Yield the model at `source`, a Hub name or a folder, with these arguments in its chat template."""
        if (wanted := (source, revision)) not in self._files:
            self._files[wanted] = fetch_model(source, revision=revision)
        files = self._files[wanted]
        base = self._base(files, compute)
        if files.adapter is not None:
            self._activate(base, files.adapter)
        if (key := (files, repr(arguments))) not in self._tokenizers:
            set_template_arguments(self._tokenizers.setdefault(key, load_tokenizer(files)), arguments)
        is_bare = files.adapter is None and base.adapters
        with base.model.network.disable_adapter() if is_bare else nullcontext():
            yield replace(base.model, tokenizer=self._tokenizers[key], files=files)

    def _base(self, files: ModelFiles, compute: ComputeSettings) -> _Base:
        if (key := (_version(files.folder), compute.model_dump_json())) not in self._bases:
            while len(self._bases) >= MAX_BASES:
                self._bases.popitem(last=False)
                self._tokenizers.clear()
            self._bases[key] = _Base(load_verified(replace(files, adapter=None), compute))
        self._bases.move_to_end(key)
        return self._bases[key]

    def _activate(self, base: _Base, folder: Path) -> None:
        if (key := _version(folder)) not in base.adapters:
            load_named_adapter(base.model, folder, name := f"adapter{next(_numbers)}")
            base.adapters[key] = name
        base.adapters.move_to_end(key)
        base.model.network.set_adapter(base.adapters[key])
        if len(base.adapters) > MAX_ADAPTERS:
            base.model.network.delete_adapter(base.adapters.popitem(last=False)[1])


def _version(folder: Path) -> object:
    """A run that is still going may write a checkpoint again."""
    return folder, max((each.stat().st_mtime_ns for each in folder.glob("*.safetensors")), default=0)
