"""Runs an engine's script against its real package, replacing only what cannot run without a GPU.

Its arguments are a variant, the module that `python -m` was given, and that module's arguments.
"""

import os
import runpy
import shlex
import sys
from importlib import import_module


def areal():
    """Flash attention has no CPU kernel."""
    config = import_module("rollboard.backend.training.engines.areal_config")
    settings = config.areal_settings

    def with_plain_attention(*arguments):
        values = settings(*arguments)
        values["actor"]["attn_impl"] = "sdpa"
        worker = [sys.executable, "-P", __file__, "areal_worker", config.areal_worker.MODULE]
        values["actor"]["scheduling_spec"] = [{"gpu": 1, "cpu": 1, "cmd": shlex.join(worker)}]
        return values

    config.areal_settings = with_plain_attention


def areal_worker():
    """Without flash attention, packed sequences are kept apart only if transformers makes the mask."""
    from transformers import Qwen2Model

    forward = Qwen2Model.forward
    Qwen2Model.forward = lambda self, **inputs: forward(self, **inputs | {"attention_mask": None})


def rewritten_trainer():
    """Use the GRPOConfig and GRPOTrainer that Unsloth writes for a GPU, on a model that PEFT loads."""
    os.environ |= {"UNSLOTH_ALLOW_CPU": "1", "TORCHDYNAMO_DISABLE": "1", "TRITON_INTERPRET": "1"}
    import unsloth

    del os.environ["UNSLOTH_ALLOW_CPU"]
    import_module("unsloth.models.rl").PatchFastRL()
    import inspect

    import peft
    import transformers
    import trl

    assert trl.GRPOTrainer.__name__ == "UnslothGRPOTrainer"
    real = unsloth.FastLanguageModel

    class Loader:
        @staticmethod
        def from_pretrained(**options):
            assert options.keys() <= inspect.signature(real.from_pretrained).parameters.keys()
            folder = options["model_name"]
            model = transformers.AutoModelForCausalLM.from_pretrained(folder)
            return model, transformers.AutoTokenizer.from_pretrained(folder)

        @staticmethod
        def get_peft_model(model, **options):
            assert options.keys() <= inspect.signature(real.get_peft_model).parameters.keys()
            del options["use_gradient_checkpointing"], options["random_state"]
            model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **options))
            model.for_training, model.for_inference = lambda **_: model.train(), model.eval
            return model

    unsloth.FastLanguageModel = Loader


if __name__ == "__main__":
    _, variant, *sys.argv = sys.argv
    globals()[variant]()
    runpy.run_module(sys.argv[0], run_name="__main__")
