"""Time a GRPO step of Rollboard and of stock TRL, in turn, on the GPU if there is one.

    .venv/bin/python benchmarks/grpo_step.py [--shapes 4 8 quick_start long_4 long_8] [--json]
    ... --shapes 8 --family lfm2    # A family off the fast path: random weights, of the model's size.
    ... --shapes 4 --bf16    # Both sides in bf16, on a CPU that has the instructions.
    ... --shapes 4 --beside-busy    # Rollboard alone: idle, and then beside one busy process.

docs/reference/figures.md has the method. On 2 cores the long shapes take most of the time, and 17 GB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from grpo_shapes import SHAPES, Shape
from grpo_sides import Trial, rollboard, save_random_model, stock_trl

from rollboard.backend.client.cli.output import print_table
from rollboard.backend.envs.presets import CPU_MODEL

# Stock TRL takes over 2 MB a token in float32, so larger micro-batches are not tried on a CPU.
CPU_MICRO_BATCH_TOKENS = range(150, 5000)


def in_a_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=_print_to_stderr) as process:
        return process.submit(function, *arguments).result()


def _print_to_stderr() -> None:
    os.dup2(2, 1)


def _machine() -> dict[str, Any]:
    from grpo_work import matmul_rate

    return matmul_rate()


def micro_batches(shape: Shape, on_gpu: bool) -> list[int]:
    """From the likeliest end: a GPU wants them large, and a CPU small enough for its caches."""
    sizes = [size for size in range(1, shape.rows + 1) if shape.rows % size == 0]
    if on_gpu:
        return sizes[::-1]
    tokens = (shape.prompt_tokens or 140) + shape.reply_tokens
    return [size for size in sizes if size * tokens in CPU_MICRO_BATCH_TOKENS]


def compare(model: str, shape: Shape, machine: dict[str, Any], in_bf16: bool) -> dict[str, Any]:
    on_gpu = not machine["device"].startswith("CPU")
    is_slow = not on_gpu and (shape.prompt_tokens or 0) > 1000
    ours = in_a_fresh_process(rollboard, Trial(model, shape, 1 if is_slow else 5, in_bf16))
    print(f"{shape}: Rollboard {ours['seconds']:.2f} s", file=sys.stderr)
    tried = {}
    for size in micro_batches(shape, on_gpu):
        tried[size] = in_a_fresh_process(stock_trl, Trial(model, shape, 5 if on_gpu else 1, in_bf16), size)
        print(f"{shape}: TRL {tried[size]['seconds']:.2f} s in micro-batches of {size}", file=sys.stderr)
        best = min(tried, key=lambda size: tried[size]["seconds"])
        if best not in list(tried)[-3:]:  # One or two slower ones may be noise.
            break
    return {
        "speedup": tried[best]["seconds"] / ours["seconds"],
        "memory_ratio": ours["peak_gb"] / tried[best]["peak_gb"],
        "matmul_share": ours["flops"] / ours["seconds"] / 1e9 / machine["matmul_gflops"],
        "recording_share": ours["recording_seconds"] / ours["seconds"],
        "rollboard": ours,
        "trl": {"micro_batch": best, **tried[best]},
        "trl_by_micro_batch": tried,
    }


def beside_a_busy_process(trial: Trial) -> dict[str, float]:
    idle = in_a_fresh_process(rollboard, trial)["seconds"]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            beside = in_a_fresh_process(rollboard, trial)["seconds"]
        finally:
            busy.kill()
    return {"idle_seconds": idle, "busy_seconds": beside, "slowdown": beside / idle}


def _row(name: str, result: dict[str, Any]) -> list[str]:
    sides = result["trl"], result["rollboard"]
    return [
        name,
        *(f"{side['seconds']:.2f}" for side in sides),
        f"{result['speedup']:.1f}",
        *(f"{side['peak_gb']:.2f}" for side in sides),
        f"{result['matmul_share']:.1%}",
        f"{result['recording_share']:.2%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--model", default=CPU_MODEL)
    parser.add_argument("--family", help="A model_type of transformers.")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--beside-busy", action="store_true")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    model, shapes = arguments.model, {name: SHAPES[name] for name in arguments.shapes}
    with tempfile.TemporaryDirectory() as folder:
        if arguments.family:
            model = in_a_fresh_process(save_random_model, model, arguments.family, folder)
        if arguments.beside_busy:
            trials = {name: Trial(model, each, 3, arguments.bf16) for name, each in shapes.items()}
            print(json.dumps({name: beside_a_busy_process(each) for name, each in trials.items()}))
            return
        machine = in_a_fresh_process(_machine)
        results = {name: compare(model, each, machine, arguments.bf16) for name, each in shapes.items()}
    if arguments.json:
        by_figure = {
            figure: {name: result[figure] for name, result in results.items()}
            for figure in results[arguments.shapes[0]]
        }
        print(json.dumps({**by_figure, "machine": machine}, indent=2))
        return
    print(f"{machine['device']}: {machine['matmul_gflops']:,.0f} GFLOP/s")
    headings = ["shape", "TRL s", "Rollboard s", "speed-up", "TRL GB", "Rollboard GB", "matmul", "recording"]
    print_table(headings, (_row(name, result) for name, result in results.items()))


if __name__ == "__main__":
    main()
