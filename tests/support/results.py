"""Collecting what a training run leaves, to check that two runs gave the same results."""

import hashlib

_TIMED = ("step_time", "time/", "environment/")


def results_of(reader, home, run):
    """Return a run's weight hashes, untimed metrics and episodes. `reader` is a runner or a client."""
    curves = reader.metrics(run.id, None)
    weights = home.run_folder(run.id).checkpoints.glob("*/*.safetensors")
    compared = ("trained", "warm-start", f"checkpoint-{run.spec.steps}")
    return {
        "weights": {
            file.parent.name: hashlib.sha256(file.read_bytes()).hexdigest()
            for file in weights
            if file.parent.name in compared
        },
        "steps": [step for step, _ in curves["step_time"]],
        "curves": {name: points for name, points in curves.items() if not name.startswith(_TIMED)},
        "trained_step": reader.run(run.id).provenance["trained_step"],
        **{
            split: [
                (each.step, each.policy, each.seed, each.reply, each.reward)
                for each in reader.episodes(run.id, split)
            ]
            for split in ("train", "validation", "held_out")
        },
    }
