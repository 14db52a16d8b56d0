"""Replay: further updates on the best replies of states that earlier episodes met.

Most of a step's time goes on turns that teach nothing. A replayed state needs no episode, and always teaches.
"""

import random
from heapq import nsmallest

from rollboard.backend.config.spec import REPLAYED_STATES
from rollboard.backend.training.credit.graph import StateGraph
from rollboard.backend.training.credit.turns import DEFAULT_DISCOUNT, Recall
from rollboard.backend.training.credit.values import StateValues


def replay_batches(graph: StateGraph, discount: float | None, updates: int, seed: int) -> list[list[Recall]]:
    """Return the replies for each of that many updates, or for none if no state is ranked yet.

    A state is drawn the more often, the surer its ranking. Its best replies share that confidence as weight.
    """
    if not (updates and graph.counts):
        return []
    values, rng = StateValues(graph.counts, discount or DEFAULT_DISCOUNT), random.Random(seed)
    ranked = {state: sure for state, sure in values.ranked_states().items() if state in graph.contexts}

    def draw() -> list[Recall]:
        states = nsmallest(REPLAYED_STATES, ranked, lambda state: rng.expovariate(ranked[state]))
        recalls = []
        for number, state in enumerate(states):
            prompt, observation, _ = graph.contexts[state]
            best = [each.reply for each in values.ranking(state).actions.values() if each.is_best]
            weight = ranked[state] / len(best)
            recalls += [Recall(prompt, observation, reply, weight, number) for reply in best if reply]
        return recalls

    # Few states would be learnt by heart, at the cost of all that has yet to be met.
    return [draw() for _ in range(min(updates, len(ranked) // (REPLAYED_STATES // 2)))]
