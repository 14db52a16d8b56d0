"""A batch's weights under credit by state, and the reason for each."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rollboard.backend.core.episodes import Episode, JsonObject, Message, Turn
from rollboard.backend.training.advantages import Advantage, Group, compute_advantages
from rollboard.backend.training.credit.graph import StateGraph, Trajectory, observed_turns
from rollboard.backend.training.credit.values import Ranking, StateValues

DEFAULT_DISCOUNT = 0.95
_LEARNT = math.log(0.98)  # Such a reply's gradient is not worth a backward pass.
_QUOTED_CHARACTERS = 80

_NOTHING_RECURS = "No action of this group was ever repeated, so it has its episode's advantage."
_SEEN_ONCE = "This state was met only once, so it has its episode's advantage, over the group's size."
_NOT_OWN = "This state was met only once, and the model did not play the rest of the episode alone."


class Recall(NamedTuple):
    """A state's best reply, to train on though no turn of this batch played it."""

    prompt: list[Message]
    observation: JsonObject
    reply: str
    weight: float
    group: int


class _Visit(NamedTuple):
    observation: JsonObject
    turn: Turn
    action: str
    group: int


class _Verdict(NamedTuple):
    weight: float
    reason: str


def credit_by_state(
    graph: StateGraph,
    groups: Sequence[Group],
    trajectories: Sequence[Sequence[Trajectory | None]],
    scale_rewards: str,
    discount: float | None,
) -> tuple[list[list[Advantage | None]], list[Recall]]:
    """Weigh each turn by all that the graph and this batch know of its state. The graph is left unchanged.

    A state's best actions share a weight of at most 1, however often they were played. The others get 0:
    pushing against them would also push against replies that begin with the same tokens. Where nothing
    recurs there is nothing to rank, and turns get plain GRPO's advantages.
    """
    if not (new := Counter(each for of_group in trajectories for each in of_group if each is not None)):
        return [[None] * len(group) for group in groups], []
    values = StateValues(graph.counts + new, discount or DEFAULT_DISCOUNT)
    visits: defaultdict[str, list[_Visit]] = defaultdict(list)
    for index, group in enumerate(groups):
        for episode, trajectory in zip(group, trajectories[index], strict=True):
            for move, seen in zip(
                trajectory.moves if trajectory else (), observed_turns(episode), strict=False
            ):
                visits[move.state].append(_Visit(*seen, move.action, index))
    rankings = {state: values.ranking(state) for state in visits}
    verdicts, recalls = dict[str, dict[str, _Verdict]](), list[Recall]()
    for state, ranking in rankings.items():
        verdicts[state], recalled = _judge(ranking, visits[state])
        recalls += recalled

    def weigh_group(group: Group, traced: Sequence[Trajectory | None]) -> list[Advantage | None]:
        moves = [move for each in traced if each for move in each.moves]
        (plain,) = compute_advantages([group], scale_rewards)
        is_plain = all(rankings[move.state].actions[move.action].tries == 1 for move in moves) and not any(
            turn.player for episode in group for turn in episode.own_turns
        )

        def weigh(episode: Episode, trajectory: Trajectory, whole: float) -> Advantage:
            turns, worth = list[_Verdict](), list[float]()
            for number, move in enumerate(trajectory.moves):
                actions = rankings[move.state].actions
                worth.append(actions[move.action].value)
                if is_plain:
                    turns.append(_Verdict(whole / len(group), _NOTHING_RECURS))
                elif sum(each.tries for each in actions.values()) > 1:
                    turns.append(verdicts[move.state][move.action])
                elif any(turn.player for turn in episode.own_turns[number:]):
                    turns.append(_Verdict(0.0, _NOT_OWN))
                else:
                    turns.append(_Verdict(whole / len(group), _SEEN_ONCE))
            weights = [each.weight for each in turns]
            return Advantage(sum(weights), weights, worth, [each.reason for each in turns])

        return [
            weigh(episode, trajectory, whole.episode) if trajectory and whole else None
            for episode, trajectory, whole in zip(group, traced, plain, strict=True)
        ]

    return list(map(weigh_group, groups, trajectories)), recalls


def _judge(ranking: Ranking, visits: list[_Visit]) -> tuple[dict[str, _Verdict], list[Recall]]:
    """Return the verdict on each action that this batch played in a state, and the replies to recall."""
    actions, played = ranking.actions, Counter(each.action for each in visits)
    if not ranking.confidence:
        alone = "No other action has been tried in this state."
        reason = alone if len(actions) == 1 else f"None of the {len(actions)} actions tried here leads."
        return dict.fromkeys(played, _Verdict(0.0, reason)), []
    best = {key: each for key, each in actions.items() if each.is_best}
    top = next(iter(best.values()))
    tries = sum(each.tries for each in actions.values())
    standing = f"Best of {len(actions)} actions in {tries:,} tries here, by {ranking.lead:.3g}."
    own = [each for each in visits if not each.turn.player]
    is_learnt = any(each.action in best and sum(each.turn.reply.log_probs) > _LEARNT for each in own)
    share = 0.0 if is_learnt else ranking.confidence / len(best)
    if is_learnt:
        standing += " The model already plays it."
    worse = f"A better reply is known here, worth {top.value:.3g}: {(top.reply or '')[:_QUOTED_CHARACTERS]}"
    verdicts = {
        key: _Verdict(share / count, standing) if key in best else _Verdict(0.0, worse)
        for key, count in played.items()
    }
    first = visits[0]
    return verdicts, [
        Recall(first.turn.prompt, first.observation, each.reply, share, first.group)
        for key, each in best.items()
        if share and each.reply and key not in played
    ]
