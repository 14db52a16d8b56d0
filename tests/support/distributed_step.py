"""`python -m support.distributed_step MODEL FOLDER RANK LOSS`: a step on fixed replies, in two ranks."""

import sys
from pathlib import Path

import torch
from parity.test_same_update import _learner, _one_step, _prepare

from rollboard.backend.training.distributed import World
from rollboard.backend.training.jobs.rendezvous import Rendezvous


def main(model, folder, rank, loss):
    with Rendezvous(Path(folder)).process_group(int(rank), 2, "cpu"):
        prepared = _prepare(Path(model), Path(folder), {"loss_type": loss}, batch_tokens=16)
        torch.save(_one_step(_learner(*prepared, world=World(int(rank), 2))), Path(folder, f"{rank}.pt"))


if __name__ == "__main__":
    main(*sys.argv[1:])
