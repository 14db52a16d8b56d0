"""Telling which scenarios are one case, since many seeds may give the same."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from rollboard.backend.schemas.runs import EpisodeSummary


def openings_that_hide_a_state(policies: Iterable[Sequence[EpisodeSummary]]) -> set[str]:
    """First prompts after which one policy's same replies got different answers, as in a guessing game."""
    hiding = set()
    for episodes in policies:
        answers = defaultdict(set)
        for hashes in (each.transcript.split() for each in episodes if each.reward is not None):
            for reply, answer in zip(hashes[1::2], hashes[2::2], strict=False):
                answers[hashes[0], reply].add(answer)
        hiding |= {opening for (opening, _), seen in answers.items() if len(seen) > 1}
    return hiding


def case_of(episode: EpisodeSummary, hiding: set[str]) -> str:
    """Its first prompt, unless that is known to leave something out."""
    opening = episode.opening
    return episode.scenario_key if not opening or opening in hiding else opening
