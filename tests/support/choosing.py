"""A URL task as the preflight would choose it, for an environment class."""

from rollboard.backend.core.episodes import Episode
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.envs.url.choosing import with_prerequisites
from rollboard.backend.envs.url.drafting import draft_definition
from rollboard.backend.rollouts.preflight.checks import run_preflight
from rollboard.backend.schemas.choices import add_choices
from rollboard.backend.server.admission.resolve import resolve_spec
from support.faulty_server import FaultyServer

PATIENT = {"endpoint_check_seconds": 600}


class Chosen:
    def __init__(self, home, environment, cap=4, **values):
        with FaultyServer(environment, cap) as server:
            values = with_prerequisites({"task": server.url, **PATIENT, **values})
            self.report = run_preflight(resolve_spec(values), home, values)
        description = self.report.description
        self.spec = draft_definition(resolve_spec(add_choices(values, self.report.choices)), description)
        self.definition, self.task = self.spec.definition, resolve_task(self.spec, description)
        self.reasons = {each.topic: each.reason for each in self.report.choices}

    def prompt(self, observation):
        episode = Episode(scenario=self.task.train[0], first_observation=observation)
        return self.task.prompt(episode)[-1]["content"]
