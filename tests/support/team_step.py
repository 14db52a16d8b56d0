"""`python -m support.team_step MODEL MEETING RANK LOSS`: a step on fixed replies, in two processes."""

import sys
from pathlib import Path

import torch
from parity.test_same_update import _one_step, _our_trainer, _prepare

from rollboard.backend.training.distributed import World
from rollboard.backend.training.jobs.rendezvous import Rendezvous


def main(model, folder, rank, loss):
    with Rendezvous(Path(folder)).joined(int(rank), 2, "cpu"):
        prepared = _prepare(Path(model), Path(folder), {"loss_type": loss}, batch_tokens=16)
        torch.save(_one_step(_our_trainer(*prepared, world=World(int(rank), 2))), Path(folder, f"{rank}.pt"))


if __name__ == "__main__":
    main(*sys.argv[1:])
