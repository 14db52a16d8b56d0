"""A judge's calls, which are batched, cached and counted."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from functools import cached_property

from rollboard.backend.config.judge import JudgeSettings
from rollboard.backend.core.episodes import Reply
from rollboard.backend.core.policy import Policy, PolicyFailure, Request
from rollboard.backend.rollouts.judging.questions import Question, Unreadable, Verdict
from rollboard.backend.rollouts.policies.server import NotEnforced

_CACHE_SIZE = 50_000
_COUNTS = ("calls", "cached", "failures", "tokens")

Ruling = list[Verdict] | PolicyFailure


class Judge:
    """Asks a model for verdicts. A failure is returned, is never cached, and never stands for a score."""

    def __init__(self, settings: JudgeSettings, load: Callable[[], Policy]) -> None:
        self.settings, self._load = settings, load
        self._cache = OrderedDict[str, list[Verdict]]()
        self._counts = Counter[str]()
        self._holds_to_schema = True

    @cached_property
    def _model(self) -> Policy:
        return self._load()

    def ask(self, questions: Sequence[Question]) -> list[Ruling]:
        """Return a ruling on each question. A server gets several at once, and a local model one batch."""
        new = {each.key: each for each in questions if each.key not in self._cache}
        rulings: dict[str, Ruling] = {k: self._cache[k] for each in questions if (k := each.key) not in new}
        for question, reply in zip(new.values(), self._replies([*new.values()]), strict=True):
            ruling = rulings[question.key] = self._read(question, reply)
            if isinstance(ruling, PolicyFailure):
                self._counts["failures"] += 1
            else:
                self._cache[question.key] = ruling
        while len(self._cache) > _CACHE_SIZE:
            self._cache.popitem(last=False)
        self._counts.update(calls=len(new), cached=len(questions) - len(new))
        return [rulings[each.key] for each in questions]

    def take_metrics(self) -> dict[str, float]:
        """Return the counts since the last call, and reset them."""
        counts, self._counts = self._counts, Counter()
        return {f"judge/{name}": float(counts[name]) for name in _COUNTS}

    def _replies(self, questions: list[Question]) -> Sequence[Reply | PolicyFailure]:
        """Hold the model to the verdict's schema, unless it is on a server that answers but cannot."""

        def ask(is_held: bool) -> Sequence[Reply | PolicyFailure]:
            requests = [
                Request(
                    each.messages,
                    {},
                    max_tokens=self.settings.max_reply_tokens * len(each.attempts),
                    constraint=each.constraint if is_held else None,
                )
                for each in questions
            ]
            return self._model.reply(requests) if requests else []

        replies = ask(self._holds_to_schema)
        if any(isinstance(each, NotEnforced) for each in replies):
            replies = ask(False)
            self._holds_to_schema = not any(isinstance(each, Reply) for each in replies)
        return replies

    def _read(self, question: Question, reply: Reply | PolicyFailure) -> Ruling:
        if isinstance(reply, PolicyFailure):
            return PolicyFailure(f"The judge failed. {reply.cause}")
        self._counts["tokens"] += sum(reply.token_counts)
        try:
            return question.read(reply.text)
        except Unreadable as problem:
            advice = " It was cut off: raise judge.max_reply_tokens." * (reply.finish_reason == "length")
            return PolicyFailure(
                f"The judge's verdict is unreadable: {problem}.{advice} {reply.text[:300]!r}"
            )
