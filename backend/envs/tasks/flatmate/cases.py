"""Generating a case: one buyer and the posts on offer."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.tasks.common import take_split
from rollboard.backend.envs.tasks.flatmate import pools
from rollboard.backend.envs.tasks.flatmate.contract import HIDDEN_FLEX, MULTI, SELLER_FOLLOWUP, Kind, Phase


@dataclass(frozen=True)
class Post:
    """A listing of a flat, with the times at which it can be visited."""

    is_in_area: bool
    commute_minutes: int
    slots: list[str]


@dataclass(frozen=True)
class Case:
    """The facts of one episode, which only the simulator sees."""

    kind: Kind
    posts: dict[str, Post]  # What a search finds; or else the seller's one post.
    wanted: list[str]  # The posts that the buyer would visit.
    free_slots: list[str]  # When the buyer can come, whatever they have said.
    fields: dict[Phase, dict[str, str]]  # The buyer's and the seller's details, which the broker collects.
    volunteered: dict[Phase, list[str]]  # The fields that each gives without being asked.
    templates: dict[str, str]  # How they phrase each topic.


def draw_case(kind: Kind, seed: int) -> Case:
    """Generate the case for a kind of scenario and a seed. The same two always give the same case."""
    rng, split = random.Random(derive_seed(seed, kind)), pools.split_for_seed(seed)
    count = {SELLER_FOLLOWUP: 1, MULTI: 3}.get(kind) or rng.randint(2, 3)
    ids = rng.sample(take_split(pools.POST_IDS, split), count)
    slots = iter(rng.sample(take_split(pools.SLOTS, split), 10))
    chosen = rng.sample(ids, {SELLER_FOLLOWUP: 1, MULTI: 2}.get(kind) or rng.randint(1, 2))
    wanted = [post for post in ids if post in chosen]
    calendars = {post: [next(slots), next(slots)] for post in ids}
    free_slots = _free_slots(kind, [calendars[post] for post in wanted], slots, rng)
    posts = {
        post: Post(kind == MULTI or post in wanted, rng.randint(10, 60), rng.sample(times, len(times)))
        for post, times in calendars.items()
    }
    areas = rng.sample(take_split(pools.AREAS, split), rng.randint(1, 2))
    budget, diet = 50 * rng.randint(10, 19), rng.choice(pools.DIETS)
    occupation = rng.choice(pools.OCCUPATIONS)
    fields: dict[Phase, dict[str, str]] = {
        "buyer": {
            "budget": f"${budget}",
            "diet": diet,
            "areas": " or ".join(areas),
            "occupation": occupation,
            "visit_availability": next(slots) if kind == HIDDEN_FLEX else " or ".join(free_slots),
        },
        "seller": {
            "area": areas[0],
            "rent": f"${budget - 50 * rng.randint(0, 3)}",
            "dietary": diet,
            "occupation_requirement": occupation,
            "calendar_slots": " or ".join(posts[ids[0]].slots),
        },
    }
    return Case(
        kind=kind,
        posts=posts,
        wanted=wanted,
        free_slots=free_slots,
        fields=fields,
        volunteered={phase: rng.sample([*known], rng.randint(1, 4)) for phase, known in fields.items()},
        templates={topic: rng.choice(take_split(each, split)) for topic, each in pools.TEMPLATES.items()},
    )


def _free_slots(
    kind: Kind, calendars: list[list[str]], unused: Iterator[str], rng: random.Random
) -> list[str]:
    """Choose the slots in which the buyer is free.

    For two visits it may also put one slot in both calendars, which only one of the visits can have.
    """
    if kind == SELLER_FOLLOWUP:
        return calendars[0][: rng.randint(1, 2)]
    if kind != MULTI:
        return [rng.choice(calendars)[0]]
    # Each post keeps a slot of its own, so no booking is a dead end.
    free = [calendar[0] for calendar in calendars]
    if rng.random() < 1 / 3:
        free.append(next(unused))
        for calendar in calendars:
            calendar[1] = free[-1]
    return free
