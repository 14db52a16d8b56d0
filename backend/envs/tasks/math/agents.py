"""Agents that answer a question, one for each client library. The task grades their last reply.

None has a timeout or retries: a batch on a CPU can take minutes, and the rollout runner always answers.
"""

import ssl
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

from rollboard.backend.core.episodes import Message, Scenario
from rollboard.backend.envs.data.questions import Question
from rollboard.backend.envs.task import Agent, AgentResult

Client = Literal["plain", "openai", "camel"]

CHECK_PROMPT = "Check your work, then state the final answer in the same form."
_MODEL, _KEY = "policy", "unused"


def make_math_agent(client: Client, system: str) -> Agent:
    """Return the agent that uses this client, with this system prompt.

    `plain` makes one call with httpx. `openai` makes a second call that checks the first. `camel` runs one
    step of a CAMEL ChatAgent.
    """
    return partial({"plain": _plain_agent, "openai": _openai_agent, "camel": _camel_agent}[client], system)


def explain_missing_client(client: Client) -> str | None:
    """Return a message with the install command if the client is not installed, or else None."""
    if client == "plain" or find_spec(client) is not None:
        return None
    return (
        f"The agent client {client} is not installed. Run "
        f'pip install ".[{client}]" in a checkout, or pip install "rollboard[{client}] @ URL".'
    )


def _messages(system: str, scenario: Scenario) -> list[Message]:
    prompt = Question.model_validate(scenario.reset_arguments).prompt
    question = [Message(role="user", content=prompt)] if isinstance(prompt, str) else prompt
    return [Message(role="system", content=system), *question] if system else question


@cache
def _empty_ssl_context() -> ssl.SSLContext:
    """Return a context that trusts nobody. Loading certificates would cost an episode more than its calls."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _plain_agent(system: str, base_url: str, scenario: Scenario) -> AgentResult:
    import httpx

    body = {"model": _MODEL, "messages": _messages(system, scenario)}
    with httpx.Client(timeout=None, trust_env=False, verify=_empty_ssl_context()) as http:
        http.post(f"{base_url}/chat/completions", json=body).raise_for_status()
    return AgentResult()


def _openai_client(base_url: str) -> Any:
    openai = import_module("openai")
    http = openai.DefaultHttpxClient(trust_env=False, verify=_empty_ssl_context())
    return openai.OpenAI(base_url=base_url, api_key=_KEY, timeout=None, max_retries=0, http_client=http)


def _openai_agent(system: str, base_url: str, scenario: Scenario) -> AgentResult:
    messages = _messages(system, scenario)
    with _openai_client(base_url) as client:
        solution = client.chat.completions.create(model=_MODEL, messages=messages).choices[0].message.content
        messages += [Message(role="assistant", content=solution), Message(role="user", content=CHECK_PROMPT)]
        try:
            client.chat.completions.create(model=_MODEL, messages=messages)
        except import_module("openai").BadRequestError as error:
            # Then the first reply is graded. Unscored, the longest solutions would drop out of training.
            if error.code not in ("context_length_exceeded", "turn_limit_exceeded"):
                raise
    return AgentResult()


def _camel_agent(system: str, base_url: str, scenario: Scenario) -> AgentResult:
    camel_agent = import_module("rollboard.backend.envs.tasks.math.camel_agent")
    *earlier, question = _messages(system, scenario)
    with _openai_client(base_url) as client:
        camel_agent.ask(camel_agent.chat_agent(client, earlier), question["content"])
    return AgentResult()
