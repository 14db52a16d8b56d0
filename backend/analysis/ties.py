"""Groups whose replies all earned the same: why they tie, and what to try."""

import math
from collections import Counter
from statistics import median

from rollboard.backend.analysis.history import Groups, GroupTotals

# For the kinds that mean training is stuck. The others, `right` and `high`, mean the case is solved.
TIE_ADVICE = {
    "invalid": "Teach the format with a warm start (warm_start.source), or show an example in the prompt.",
    "wrong": "If training narrowed the policy, lower grpo.learning_rate or raise grpo.beta. If it never "
    "finds a right reply, raise grpo.group_size or sampling.temperature, or warm-start from an expert.",
    "equal": "Check that the reward tells good replies from bad ones. If the replies are all the same, "
    "raise sampling.temperature or grpo.group_size.",
}
_WORDS = {"equal": "at one reward", "high": "at a high reward"}


class Ties:
    def __init__(self, train: Groups) -> None:
        # Where success is not judged: what the worst reply usually earns in a group that differs.
        self._poor_reward = median(
            [each.lowest for each in train if each.highest > each.lowest] or [math.inf]
        )
        self.kinds = [self._kind(group) for group in train]

    def describe(self, groups: Groups) -> str:
        shares = self._shares(groups)
        kinds = ", ".join(f"{share:.0%} all {_WORDS.get(kind, kind)}" for kind, share in shares.items())
        return f"{sum(shares.values()):.0%} of groups are tied: {kinds}."

    def advice(self, groups: Groups) -> str:
        """For the commonest way in which they are stuck."""
        return next(TIE_ADVICE[kind] for kind in self._shares(groups) if kind in TIE_ADVICE)

    def _shares(self, groups: Groups) -> dict[str, float]:
        ties = Counter(filter(None, map(self._kind, groups)))
        return {kind: count / len(groups) for kind, count in ties.most_common()}

    def _kind(self, group: GroupTotals) -> str | None:
        if not group.is_tied:
            return None
        if group.invalid == group.scored:
            return "invalid"
        if not group.judged:
            return "high" if group.lowest > self._poor_reward + 1e-9 else "equal"
        if group.successes == group.judged:
            return "right"
        return "equal" if group.successes else "wrong"
