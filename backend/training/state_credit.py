"""Credit for the turn that earned it: rank the actions that a group's rollouts took from one state.

A group's turns form a graph, in which equal prompts are one state. An action's value is the mean, over the
times that it was taken there, of its reward and the discounted value of the state that followed. A state's
value is the mean over its visits. Means, and not maxima, so that luck is not carried back to earlier turns.
"""

from collections import defaultdict
from collections.abc import Hashable
from statistics import fmean
from typing import NamedTuple

from rollboard.backend.core.episodes import Episode, Turn

_TIE = 1e-9
_SWEEPS = 64  # At a discount of 0.9, what lies further ahead counts for a thousandth.


class TurnCredit(NamedTuple):
    value: float  # Of its action, in its state.
    weight: float


class _Transition(NamedTuple):
    state: Hashable
    action: str
    reward: float
    following: Hashable | None


def credit_turns(
    episodes: list[Episode], rewards: list[list[float]], discount: float
) -> list[list[TurnCredit]]:
    """Return the credit for each own turn of one group's scored episodes, given each turn's reward.

    The best action in a state gets its lead over the state's value, shared among the turns that took it. So
    it weighs as much if it was tried once as if it was tried often. Other actions get 0: pushing against them
    would also push against actions that begin with the same tokens.
    """
    paths = [_transitions(*each) for each in zip(episodes, rewards, strict=True)]
    visits: defaultdict[Hashable, list[_Transition]] = defaultdict(list)
    for path in paths:
        for each in path:
            visits[each.state].append(each)
    values = dict.fromkeys(visits, 0.0)

    def backup(each: _Transition) -> float:
        return each.reward + discount * values.get(each.following, 0.0)

    for _ in range(_SWEEPS):
        for state in reversed(visits):
            values[state] = fmean(map(backup, visits[state]))

    credits: dict[tuple[Hashable, str], TurnCredit] = {}
    for state, turns in visits.items():
        actions = dict.fromkeys(each.action for each in turns)
        worth = {action: fmean(backup(each) for each in turns if each.action == action) for action in actions}
        top = max(worth.values())
        best = [each.action for each in turns if worth[each.action] > top - _TIE]
        weight = (top - fmean(map(backup, turns))) / len(best) if len(best) < len(turns) else 0.0
        credits |= {(state, each): TurnCredit(worth[each], weight * (each in best)) for each in actions}
    return [[credits[each.state, each.action] for each in path] for path in paths]


def _transitions(episode: Episode, rewards: list[float]) -> list[_Transition]:
    turns = episode.own_turns
    states: list[Hashable | None] = [repr(turn.prompt) for turn in turns]
    return [
        _Transition(state, _action_key(turn), reward, following)
        for turn, reward, state, following in zip(turns, rewards, states, [*states[1:], None], strict=False)
    ]


def _action_key(turn: Turn) -> str:
    return turn.reply.text if turn.action is None else repr(turn.action)
