"""A language model as a policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rollboard.backend.episodes import FinishReason, Reply
from rollboard.backend.models.loading import LoadedModel
from rollboard.backend.models.sampling import Decoding, sample
from rollboard.backend.policies.base import Request
from rollboard.backend.spec import SamplingSettings


@dataclass(frozen=True)
class ModelPolicy:
    model: LoadedModel
    settings: SamplingSettings
    is_complete: Callable[[str], bool]
    greedy: bool = False
    gains_from_batches = True

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        room = self.settings.max_reply_tokens
        prompts = [self.model.encode_prompt(request.messages, room) for request in requests]
        decoding = Decoding(self.settings, self.greedy, lambda ids: self._finish_reason(ids) is not None)
        return [
            Reply(
                text=self.model.decode(ids),
                finish_reason=self._finish_reason(ids) or "length",
                prompt_ids=prompt,
                token_ids=ids,
            )
            for prompt, ids in zip(prompts, sample(self.model, prompts, decoding), strict=True)
        ]

    def _finish_reason(self, token_ids: list[int]) -> FinishReason | None:
        if token_ids[-1] in self.model.end_token_ids:
            return "end_token"
        if self.is_complete(self.model.decode(token_ids)):
            return "complete_action"
        return "length" if len(token_ids) >= self.settings.max_reply_tokens else None
