"""A seeded generator of word problems. No story occurs in two splits."""

import random
from collections.abc import Callable

from rollboard.backend.core.episodes import Scenario, Split
from rollboard.backend.envs.tasks.math.held_out_stories import EXTRA_STORIES

_NAMES = ("Ana", "Ben", "Chen", "Dara", "Eli", "Farah", "Gus", "Hana", "Ivan", "Jo", "Kofi", "Lena")
_THINGS = ("apples", "pens", "cards", "shells", "stamps", "books", "eggs", "beads", "cups", "stickers")

# Each kind's stories: three to train on, one for validation and one held out.
_STORIES = {
    "gain and loss": (
        "{name} has {a} {things}, gets {b} more and gives away {c}. How many are left?",
        "A shop had {a} {things}. It took in {b} more and sold {c}. How many does it have now?",
        "{name} packs {a} {things} on Monday and {b} on Tuesday, then unpacks {c}. How many stay packed?",
        "A jar holds {a} {things}. {name} adds {b} and removes {c}. How many are in the jar?",
        "A bus leaves with {a} riders. At {name}'s stop {b} get on and {c} get off. How many ride on?",
    ),
    "groups and extra": (
        "{name} has {a} boxes of {b} {things} and {c} loose ones. How many is that in all?",
        "{name} buys {a} {things} at ${b} each and a bag for ${c}. How many dollars is that?",
        "A shelf has {a} rows of {b} {things}. {name} adds {c} more. How many are on the shelf?",
        "{name} reads for {a} days, {b} pages a day, and then {c} more pages. How many pages is that?",
        "{name} cycles {a} laps of {b} km and then {c} km home. How many km is the whole ride?",
    ),
    "groups and loss": (
        "{name} buys {a} packs of {b} {things} and loses {c}. How many remain?",
        "{name} works {a} hours at ${b} an hour and spends ${c}. How many dollars are left?",
        "There are {a} trays of {b} {things}. {name} takes {c} away. How many are still there?",
        "{name} plants {a} beds of {b} seeds, and {c} seeds fail. How many grow?",
        "A hall has {a} benches with {b} seats each. {name} counts {c} empty seats. How many are taken?",
    ),
    "pool and share": (
        "{name} has {a} old {things} and {b} new ones, in {c} equal piles. How many are in a pile?",
        "{name} finds {a} {things}, then {b} more. {c} friends share them equally. How many does each get?",
        "A meal costs ${a} and drinks cost ${b}. {name} splits the bill {c} ways. What is one share?",
        "{name} mixes {a} cups of juice with {b} of water and fills {c} equal jugs. How many cups fill one?",
        "{name} coaches {a} girls and {b} boys, who form {c} equal teams. How many are on a team?",
    ),
    "rest and price": (
        "{name} has {a} {things}, keeps {b} and sells the rest at ${c} each. What does that earn?",
        "{name} needs {a} {things} and owns {b}. Each costs ${c}. How many dollars will the rest cost?",
        "Of {a} bags, {b} are empty. {name} finds {c} {things} in each of the others. How many is that?",
        "{name} must wash {a} plates and has done {b}. Each takes {c} minutes. How many minutes are left?",
        "Of {a} quiz questions {name} misses {b}. Each right one is worth {c} points. What is the score?",
    ),
    "times as many": (
        "{name} has {a} {things}. A friend has {b} times as many. How many do they have together?",
        "A small box holds {a} {things} and a big one {b} times as many. How many do both hold?",
        "{name} saves ${a} in May and {b} times as much in June. How many dollars is that in total?",
        "{name} is {a} and has a cousin {b} times as old. What is the sum of their ages?",
        "{name}'s pup weighs {a} kg, and its mother {b} times as much. How many kg do both weigh?",
    ),
}
_STORY_INDICES: dict[Split, tuple[int, ...]] = {"train": (0, 1, 2), "validation": (3,), "held_out": (4,)}
_Drawn = tuple[tuple[int, int, int], str, str, int]


def _draw_problem(kind: str, draw: Callable[[int, int], int]) -> _Drawn:
    """Return the story's three numbers, the two steps of the calculation and the answer."""
    a, b, c = draw(3, 9), draw(3, 9), draw(2, 8)
    match kind:
        case "gain and loss":
            a = draw(9, 40)
            return (a, b, c), f"{a} + {b} = {a + b}", f"{a + b} - {c}", a + b - c
        case "groups and extra":
            return (a, b, c), f"{a} * {b} = {a * b}", f"{a * b} + {c}", a * b + c
        case "groups and loss":
            return (a, b, c), f"{a} * {b} = {a * b}", f"{a * b} - {c}", a * b - c
        case "pool and share":
            share, total = a, a * c
            b = draw(2, total - 2)
            return (total - b, b, c), f"{total - b} + {b} = {total}", f"{total} / {c}", share
        case "rest and price":
            return (a + b, b, c), f"{a + b} - {b} = {a}", f"{a} * {c}", a * c
        case _:
            a, b = draw(2, 15), draw(2, 6)
            return (a, b, c), f"{a} * {b} = {a * b}", f"{a} + {a * b}", a + a * b


def word_problems(split: Split, count: int) -> list[Scenario]:
    """Generate a split's problems, each with its answer and a worked solution.

    The kinds are interleaved, so that the first few are balanced too. No story gets the same numbers twice.
    """
    rng, kinds = random.Random(split), list(_STORIES)
    problems: dict[tuple[str, str, str], Scenario] = {}
    while (seed := len(problems)) < count:
        kind = kinds[seed % len(kinds)]
        story = _STORIES[kind][rng.choice(_STORY_INDICES[split])]
        drawn = _draw_problem(kind, rng.randint)
        if (key := (story, drawn[1], drawn[2])) not in problems:
            problems[key] = _tell(kind, story, drawn, seed, rng)
    return list(problems.values())


def extra_held_out_problems(first_seed: int) -> list[Scenario]:
    """Generate one problem from each of `EXTRA_STORIES`, with the kinds interleaved."""
    rng, rounds = random.Random("extra"), zip(*EXTRA_STORIES.values(), strict=True)
    stories = [pair for each in rounds for pair in zip(EXTRA_STORIES, each, strict=True)]
    return [
        _tell(kind, story, _draw_problem(kind, rng.randint), seed, rng)
        for seed, (kind, story) in enumerate(stories, first_seed)
    ]


def _tell(kind: str, story: str, drawn: _Drawn, seed: int, rng: random.Random) -> Scenario:
    (a, b, c), first, second, answer = drawn
    question = story.format(a=a, b=b, c=c, name=rng.choice(_NAMES), things=rng.choice(_THINGS))
    solution = f"First, {first}.\nThen, {second} = {answer}.\n#### {answer}"
    return Scenario(
        name=kind,
        seed=seed,
        reset_arguments={"prompt": question},
        reference={"answer": str(answer), "solution": solution},
    )
