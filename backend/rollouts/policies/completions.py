"""Reading an OpenAI-compatible server's chat completion as a reply."""

from collections.abc import Callable, Sequence

from pydantic import BaseModel, Field, JsonValue

from rollboard.backend.core.episodes import Reply
from rollboard.backend.core.policy import PolicyFailure

_ABORTED = ("content_filter", "abort", "aborted", "error", "insufficient_system_resource")
_OUT_OF_TOKENS = ("length", "model_length")


class _Part(BaseModel):
    text: str = ""  # A part that holds reasoning or a citation has none.


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: JsonValue = None
    reasoning_content: JsonValue = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: JsonValue = None

    def as_reply(self, stops: Sequence[str], hide_key: Callable[[str], str]) -> Reply | PolicyFailure:
        """Return the first choice, or a failure if the server cut it short or left out its text."""
        message, reason = self.choices[0].message, self.choices[0].finish_reason
        content = message.content
        text = "".join(part.text for part in content) if isinstance(content, list) else content
        text = message.refusal if text is None else text
        if reason in _ABORTED:
            return PolicyFailure(f"The server cut the reply short, with the finish reason {reason}.")
        is_cut_off = reason in _OUT_OF_TOKENS
        # A model may write nothing but hidden reasoning, and that is its own failure.
        if text is None and not (is_cut_off or message.reasoning or message.reasoning_content):
            return PolicyFailure("The server's reply holds no text.")
        text = hide_key(text or "")
        # The server may not have been sent every stop text.
        if found := [text.index(stop) for stop in stops if stop in text]:
            text, is_cut_off = text[: min(found)], False
        return Reply(text=text, finish_reason="length" if is_cut_off else "end_token", usage=self._counts())

    def _counts(self) -> tuple[int, int] | None:
        match self.usage:
            case {"prompt_tokens": int(read), "completion_tokens": int(written)} if read > 0 <= written:
                return read, written
        return None
