"""Taking secrets out of an episode before it is first recorded."""

from typing import TypeVar

from pydantic import BaseModel

from rollboard.backend.core.episodes import Episode, Message
from rollboard.backend.core.secrets import Redact, known_secrets, redact_json, replacer

T = TypeVar("T", bound=BaseModel)


def without_secrets(episode: Episode, redact: Redact | None = None) -> Episode:
    """Return the episode with its texts redacted. The one that is given stays as it is.

    By default only the values of `known_secrets` go. Text that merely looks like a secret may be what the
    task is about, and a replay needs it.
    """
    if redact is None and not (secrets := known_secrets()):
        return episode
    clean = redact or replacer(secrets)

    def redacted(model: T, *fields: str, **others: object) -> T:
        changes = {name: redact_json(getattr(model, name), clean) for name in fields}
        return model.model_copy(update=changes | others)

    turns = [
        redacted(
            turn,
            *("action", "invalid_reason", "observation", "credit_reason"),
            prompt=[Message(role=each["role"], content=clean(each["content"])) for each in turn.prompt],
            reply=redacted(turn.reply, "text"),
        )
        for turn in episode.turns
    ]
    scenario = redacted(episode.scenario, "name", "reset_arguments", "reference", "prefix")
    fields = ("first_observation", "error", "rewards", "columns", "notes")
    return redacted(episode, *fields, scenario=scenario, turns=turns)
