"""Runs whose episodes a test chooses. Their advantages, events and storage go through a real job's code."""

from contextlib import closing

from rollboard.backend.core.episodes import Episode, Reply, Scenario, Turn
from rollboard.backend.schemas.events import FinishEvent, PlayedEpisode
from rollboard.backend.server.admission.resolve import resolve_spec
from rollboard.backend.server.new_runs import add_run
from rollboard.backend.server.scheduling.ingest import ingest
from rollboard.backend.server.store import open_database
from rollboard.backend.training.advantages import compute_advantages
from rollboard.backend.training.jobs.reporter import Reporter
from rollboard.backend.training.metrics import rollout_metrics
from rollboard.storage import runs

RIGHT, WRONG = {"reward": 1.0, "success": True}, {"reward": 0.0, "success": False}
INVALID = {"reward": -1.0, "success": False, "invalid": "No JSON."}


def episode(
    scenario="easy", seed=0, reward=0.0, success=None, reply=None, invalid=None, cut=False, system="Be brief."
):
    """Build a one-turn episode. A reward of None leaves it unscored."""
    text = f"earns {reward}" if reply is None else reply
    turn = Turn(
        prompt=[{"role": "system", "content": system}, {"role": "user", "content": f"Case {seed}?"}],
        reply=Reply(text=text, finish_reason="length" if cut else "end_token"),
        **(
            {"invalid_reason": invalid}
            if invalid
            else {"action": {"say": text}, "observation": {"heard": text}}
        ),
    )
    played = Episode(
        scenario=Scenario(name=scenario, seed=seed),
        first_observation={"heard": ""},
        turns=[turn],
        stop_reason="invalid_action" if invalid else "done",
        rewards={"task": reward or 0},
        success=success,
    )
    if reward is None:
        played.mark_unscored("environment_error", "The socket dropped.")
    return played


class PlantedRun:
    """A run that a test fills with `train` and `play`, then makes visible with `store`.

    Its status is a finished one by default, or a supervisor would take it for a job that was lost.
    """

    def __init__(self, home, status="succeeded", **values):
        self._home, self.step = home, 0
        with closing(open_database(home)) as database, database.writing() as connection:
            spec = resolve_spec({"task": "bank", **values})
            self.id, self._number = add_run(connection, spec, None, status=status, sources={})
            runs.begin_attempt(connection, self._number, 1)
        home.run_folder(self.id).path.mkdir(parents=True)
        self.reporter = Reporter(home.run_folder(self.id), 1)

    def train(self, groups, **metrics):
        """Report one training step. Each group is a list of dicts of `episode`'s arguments."""
        self.step += 1
        groups = [[episode(**{"seed": seed, **each}) for each in group] for seed, group in enumerate(groups)]
        played = [
            PlayedEpisode(episode=each, group=number, advantage=advantage and advantage.episode)
            for number, group_advantages in enumerate(compute_advantages(groups, "group"))
            for each, advantage in zip(groups[number], group_advantages, strict=True)
        ]
        self.reporter.episodes("train", "training", self.step, played)
        usual = {"kl": 0.01, "entropy": 0.5, "loss": 0.0, "step_time": 30.0, "num_tokens": 1000.0 * self.step}
        self.reporter.metrics(self.step, {**usual, **rollout_metrics(groups), **metrics})
        return self

    def play(self, policy, cases, split="held_out"):
        """Report a policy's evaluation. Each case is a dict of `episode`'s arguments."""
        played = [PlayedEpisode(episode=episode(**{"seed": seed, **each})) for seed, each in enumerate(cases)]
        self.reporter.episodes(split, policy, self.step, played)
        return self

    def store(self, finish=False):
        """Ingest the events that were reported so far."""
        if finish:
            self.reporter.write(FinishEvent(status="succeeded"))
        with closing(open_database(self._home)) as database:
            ingest(database, {"number": self._number, "attempt": 1}, self._home.run_folder(self.id))
        return self
