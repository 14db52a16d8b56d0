"""The file that makes an export an agent: what its task's prompt, parser and constraint are built from."""

from typing import Any, Self

from pydantic import BaseModel

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.schemas.endpoints import Description

AGENT_FILE = "rollboard_agent.json"
AGENT_FORMAT = 1
_NO_ADDRESS = "http://withheld.invalid"
_KEPT: dict[str, Any] = {
    "task": True,
    "sampling": {"max_reply_tokens", "max_prompt_tokens", "chat_template_kwargs"},
    "rollouts": {"constrained", "reasoning_tokens", "prompt", "max_turns"},
    "dataset": {"system"},
    "definition": {
        *("system", "fields", "template", "history", "shown_once", "max_turns", "actions", "unstable_fields"),
        *("prompt_function", "parser_function"),
    },
    "compute": {"quantization"},
}


class PlainTask(BaseModel):
    """A task from the tasks folder whose prompt and constraint are data, so that an agent needs no code."""

    asks_questions: bool = False
    system: str = ""
    legal_replies: list[str] | None = None
    max_turns: int = 1


class AgentFile(BaseModel):
    """The settings with which an exported model is played. It holds no case, reward, address or code."""

    format: int = AGENT_FORMAT
    settings: dict[str, Any]
    description: Description | None = None  # A URL task's action schema and tools.
    plain_task: PlainTask | None = None

    @classmethod
    def of(cls, spec: RunSpec, description: Description | None) -> Self:
        settings = spec.model_dump(mode="json", include=_KEPT)
        if spec.definition is None or description is None:
            return cls(settings=settings)
        schemas = {name: each for name, each in description.schemas.items() if name == "action"}
        kept = Description(url=_NO_ADDRESS, schemas=schemas, tools=description.tools)
        return cls(settings=settings | {"task": _NO_ADDRESS}, description=kept)

    @property
    def spec(self) -> RunSpec:
        return RunSpec.model_validate({**self.settings, "model": "exported", "steps": 1})
