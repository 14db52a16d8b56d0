# /// script
# [tool.rollboard]
# description = "Plain TRL: GRPO on sums of two digits."
# # interpreter = "/path/to/your/venv/bin/python"
#
# [tool.rollboard.parameters]
# model = "HuggingFaceTB/SmolLM2-135M-Instruct"
# steps = 10
# learning_rate = { default = 1e-4, help = "AdamW's step size." }
# ///
"""An ordinary TRL script with one line added. Run it by hand, or copy it to the tasks folder to launch it."""

import argparse
import re

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

from rollboard import RollboardCallback

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--learning_rate", type=float, default=1e-4)
arguments = parser.parse_args()

sums = Dataset.from_list(
    [
        {
            "prompt": [{"role": "user", "content": f"What is {a} + {b}? Give only the number."}],
            "answer": str(a + b),
        }
        for a in range(10)
        for b in range(10)
    ]
)


def correct(completions, answer, **_):
    return [
        float(re.findall(r"\d+", reply[0]["content"])[-1:] == [right])
        for reply, right in zip(completions, answer, strict=True)
    ]


def brief(completions, **_):
    return [-len(reply[0]["content"]) / 100 for reply in completions]


on_gpu = torch.cuda.is_available()
config = GRPOConfig(
    output_dir="trl-output",
    max_steps=arguments.steps,
    learning_rate=arguments.learning_rate,
    per_device_train_batch_size=8,
    num_generations=4,
    max_completion_length=64,
    beta=0.02,
    logging_steps=1,
    use_cpu=not on_gpu,
    bf16=on_gpu,
    report_to="none",
)
trainer = GRPOTrainer(
    arguments.model,
    [correct, brief],
    config,
    sums,
    peft_config=LoraConfig(target_modules="all-linear"),
    callbacks=[RollboardCallback()],
)
trainer.train()
