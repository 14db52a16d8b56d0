"""The workflow that AReaL's sampling workers run: a CAMEL agent answers one problem several times."""

import asyncio
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from areal.api import RolloutWorkflow
from areal.experimental.camel.openai_model import AReaLOpenAICompatibleModel, AReaLTokenCounter
from areal.experimental.openai import ArealOpenAI
from areal.utils.hf_utils import load_hf_tokenizer
from camel.agents import ChatAgent
from camel.messages import BaseMessage
from camel.types import OpenAIBackendRole

from rollboard.backend.training.engines.job_client import JobClient, Plan

_NO_LIMIT = 10**9  # CAMEL would drop or summarise messages to fit its own.


@cache
def _load(plan_file: str) -> tuple[Plan, Any]:
    """Read the plan and the tokenizer once: AReaL builds a workflow for each problem."""
    plan = json.loads(Path(plan_file).read_bytes())
    tokenizer = load_hf_tokenizer(plan["model"])
    tokenizer.chat_template = plan["chat_template"]
    return plan, tokenizer


@dataclass(frozen=True)
class _KeepingEmptyReplies:
    """AReaL's client raises on a reply that is only an end token, which would then escape its low reward."""

    engine: Any

    async def agenerate(self, request: Any) -> Any:
        response = await self.engine.agenerate(request)
        if response.output_len == 1:
            response.stop_reason = "length"
        return response


class CamelWorkflow(RolloutWorkflow):  # type: ignore[misc]
    """Plays one group, has the job grade it, and passes each advantage back over the calls that earned it."""

    def __init__(self, plan_file: str) -> None:
        self._plan, self._tokenizer = _load(plan_file)
        self._spec, self._job = self._plan["spec"], JobClient(self._plan["socket"])

    async def arun_episode(self, engine: Any, data: dict[str, Any]) -> dict[str, Any] | None:
        try:
            return await self._play_group(_KeepingEmptyReplies(engine), data["case"])
        except Exception as error:
            # AReaL would log it and try another problem, for ever.
            await asyncio.to_thread(self._job.report_failure, f"{type(error).__name__}: {error}")
            raise

    async def _play_group(self, engine: Any, case: int) -> dict[str, Any] | None:
        # The client calls the engine and never the network, but wants a key.
        clients = [
            ArealOpenAI(engine=engine, tokenizer=self._tokenizer, api_key="unused", http_client=_no_network())
            for _ in range(self._spec["grpo"]["group_size"])
        ]
        rollouts = await asyncio.gather(*(self._play(each, self._plan["prompts"][case]) for each in clients))
        (advantages,) = await asyncio.to_thread(self._job.score, [{"case": case, "rollouts": rollouts}])
        calls = {}
        for client, advantage in zip(clients, advantages, strict=True):
            if advantage is not None:
                client.set_last_reward(advantage)
                client.apply_reward_discount(turn_discount=self._spec["rollouts"]["turn_discount"] or 1.0)
                calls.update(client.export_interactions(style="individual"))
        return calls or None

    async def _play(self, client: Any, prompt: list[dict[str, str]]) -> dict[str, Any]:
        agent, error = self._make_agent(client, prompt[:-1]), None
        try:
            await agent.astep(prompt[-1]["content"])
            for message in self._plan["follow_ups"]:
                if not self._has_room(_calls(client), message):
                    break
                await agent.astep(message)
        except Exception as failure:  # noqa: BLE001 - the episode is left unscored, with this cause.
            error = f"{type(failure).__name__}: {failure}"
        replies = [
            {
                "prompt": [{"role": each["role"], "content": each["content"]} for each in call.messages],
                "text": call.output_message_list[0].get("content") or "",
                "token_ids": call.model_response.output_tokens,
            }
            for call in _calls(client)
        ]
        return {"replies": replies, "error": error}

    def _make_agent(self, client: Any, earlier: list[dict[str, str]]) -> Any:
        sampling = self._spec["sampling"]
        model = AReaLOpenAICompatibleModel(
            model_type="policy",
            openai_client=client,
            tokenizer=self._tokenizer,
            token_counter=AReaLTokenCounter(self._tokenizer, 4),  # The default downloads a vocabulary.
            model_config_dict={
                "max_completion_tokens": sampling["max_reply_tokens"],
                "temperature": sampling["temperature"],
                "top_p": sampling["top_p"],
            },
        )
        system = "\n\n".join(each["content"] for each in earlier if each["role"] == "system")
        agent = ChatAgent(
            system or None, model, token_limit=_NO_LIMIT, summarize_threshold=None, step_timeout=None
        )
        for each in earlier:
            if (role := each["role"]) != "system":
                make = BaseMessage.make_user_message if role == "user" else BaseMessage.make_assistant_message
                agent.update_memory(make(role, each["content"]), OpenAIBackendRole(role))
        return agent

    def _has_room(self, calls: list[Any], message: str) -> bool:
        """Whether one more call, with a reply of full length, is within the run's limits."""
        messages = [*calls[-1].messages, *calls[-1].output_message_list, {"role": "user", "content": message}]
        prompt = self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        sampling = self._spec["sampling"]
        used = sum(each.model_response.input_len + each.model_response.output_len for each in calls)
        room = min(self._plan["context"] - 1, self._spec["rollouts"]["max_trajectory_tokens"] - used)
        is_short = len(prompt) <= (sampling["max_prompt_tokens"] or len(prompt))
        return bool(is_short and len(prompt) + sampling["max_reply_tokens"] <= room)


def _calls(client: Any) -> list[Any]:
    """Return the client's finished calls, in order."""
    return list(client.export_interactions(style="individual").values())


@cache
def _no_network() -> Any:
    """Return one HTTP client for all: each new one would take a moment to load certificates."""
    from openai import DefaultAsyncHttpxClient

    return DefaultAsyncHttpxClient(trust_env=False)
