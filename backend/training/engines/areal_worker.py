"""An AReaL worker that listens on 127.0.0.1. AReaL's own listens everywhere, and asks for no password."""

import sys
from importlib import import_module

MODULE = "rollboard.backend.training.engines.areal_worker"
_LOOPBACK = "127.0.0.1"


def keep_to_loopback() -> None:
    """Make AReaL take 127.0.0.1 for this machine's address, on which it starts SGLang and its callbacks."""
    original = import_module("areal.utils.network").gethostip
    # It has no setting for this, and importing it has already copied the function into several modules.
    for name, module in list(sys.modules.items()):
        if name.startswith("areal.") and vars(module).get("gethostip") is original:
            vars(module)["gethostip"] = lambda *_, **__: _LOOPBACK


if __name__ == "__main__":
    keep_to_loopback()
    sys.argv += ["--host", _LOOPBACK]  # The last one counts.
    import_module("areal.infra.rpc.rpc_server").main()
