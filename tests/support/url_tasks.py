"""URL tasks made from a schema alone, and episodes for them, with no server."""

from rollboard.backend.core.episodes import Episode, Reply, Scenario, Turn
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.envs.url.drafting import draft_definition
from rollboard.backend.schemas.endpoints import Description, RewardHabits
from rollboard.backend.server.admission.resolve import resolve_spec

URL = "http://127.0.0.1:1"
PAID = RewardHabits(pays=True)


def spec_with(**definition):
    return resolve_spec({"task": URL, "definition": definition})


def task_with(action=None, profile=PAID, tools=(), observation=None, **definition):
    schemas = {"action": action or {}, "observation": observation or {}}
    description = Description(url=URL, schemas=schemas, tools=tools)
    return resolve_task(draft_definition(spec_with(**definition), description), description, profile)


def episode_of(first, *steps, stop="done"):
    turns = [
        Turn(prompt=[], reply=Reply(text=f"reply {n}"), observation=o, reward=r)
        for n, (o, r) in enumerate(steps, 1)
    ]
    return Episode(
        scenario=Scenario(name="s", seed=0), first_observation=first, turns=turns, stop_reason=stop
    )
