"""Making TRL's adapter "ref" a true copy of the adapter that it was given."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# PEFT starts these by changing the base's weights.
_CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


@contextmanager
def copying_adapter(network: Any) -> Iterator[None]:
    """Around the trainer's construction, where TRL adds "ref" with the adapter's own config."""
    config = network.peft_config["default"]
    start = getattr(config, "init_lora_weights", None)
    if changes_the_base := str(start).lower().startswith(_CHANGE_THE_BASE):
        config.init_lora_weights = True  # Or the base would be changed a second time.
    try:
        yield
    finally:
        if changes_the_base:
            config.init_lora_weights = start
    # TRL copies only names that go on after the adapter's. An embedding's end in it.
    weights = dict(network.named_parameters())
    for name, weight in weights.items():
        if name.endswith(".ref"):
            weight.data = weights[f"{name.removesuffix('.ref')}.default"].data.clone()
