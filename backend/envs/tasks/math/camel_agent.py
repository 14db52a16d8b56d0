"""A CAMEL ChatAgent that needs no network but the policy's address. Importing this imports CAMEL."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from rollboard.backend.core.episodes import Message

# CAMEL reads these as it is imported, and would send each call to a tracing service.
os.environ.pop("AGENTOPS_API_KEY", None)
os.environ.update(LANGFUSE_ENABLED="false", TRACEROOT_ENABLED="false")

from camel.agents import ChatAgent
from camel.messages import BaseMessage
from camel.models import OpenAICompatibleModel
from camel.types import OpenAIBackendRole
from camel.utils import BaseTokenCounter


class _ByteCounter(BaseTokenCounter):  # type: ignore[misc]
    """Counts bytes as tokens, because CAMEL's own counter downloads a vocabulary.

    The limits that matter are the rollout runner's, on real tokens.
    """

    def count_tokens_from_messages(self, messages: list[dict[str, Any]]) -> int:
        return sum(len(self.encode(str(each.get("content") or ""))) for each in messages)

    def encode(self, text: str) -> list[int]:
        return list(text.encode(errors="replace"))

    def decode(self, token_ids: list[int]) -> str:
        return bytes(token_ids).decode(errors="replace")


def chat_agent(client: Any, earlier: Sequence[Message] = (), tools: Sequence[Callable[..., Any]] = ()) -> Any:
    """Build a ChatAgent that calls the policy, with the `earlier` messages in its memory.

    `client` is an `openai.OpenAI`, so the agent's `step` works and its `astep` does not.
    """
    # Given no asynchronous client, CAMEL would make one for OpenAI's own address.
    model = OpenAICompatibleModel("policy", token_counter=_ByteCounter(), client=client, async_client=client)
    agent = ChatAgent(
        "\n\n".join(each["content"] for each in earlier if each["role"] == "system") or None,
        model,
        tools=list(tools),
        summarize_threshold=None,  # A summary would be one more call to train on.
        step_timeout=None,
    )
    for message in earlier:
        if message["role"] != "system":
            make = (
                BaseMessage.make_user_message
                if message["role"] == "user"
                else BaseMessage.make_assistant_message
            )
            agent.update_memory(make(message["role"], message["content"]), OpenAIBackendRole(message["role"]))
    return agent


def ask(agent: Any, question: str) -> None:
    """Run one step of the agent, raising on the failures that CAMEL only reports in its response."""
    response = agent.step(question)
    if response.terminated:
        raise RuntimeError(f"CAMEL ended the step early: {response.info.get('termination_reasons')}")
