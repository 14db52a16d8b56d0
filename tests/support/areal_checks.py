"""Runs the CAMEL workflow in AReaL's interpreter on scripted replies, and prints what it would train on."""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace

from areal.api import ModelResponse

from rollboard.backend.training.engines.areal_agent import CamelWorkflow


class Engine:
    def __init__(self, replies):
        self.replies = iter(replies)

    async def agenerate(self, request):
        if (text := next(self.replies)) is None:
            raise ConnectionError("SGLang is down.")
        ids = [*request.tokenizer.encode(text), request.tokenizer.eos_token_id]
        return ModelResponse(
            input_tokens=request.input_ids,
            output_tokens=ids,
            output_logprobs=[-1.0] * len(ids),
            output_versions=[0] * len(ids),
            stop_reason="stop",
            tokenizer=request.tokenizer,
        )


def play(plan_file, replies):
    workflow, sent = CamelWorkflow(plan_file), []

    def score(groups):
        sent.extend(groups[0]["rollouts"])
        return [[None if each["error"] else 2.0 for each in sent]]

    workflow._job = SimpleNamespace(score=score)
    calls = asyncio.run(workflow.arun_episode(Engine(replies), {"case": 0})) or {}
    return {
        "rollout": sent[0],
        "rewards": [each.to_tensor_dict()["rewards"].item() for each in calls.values()],
    }


plan_file, given, result = sys.argv[1:]
Path(result).write_text(json.dumps([play(plan_file, replies) for replies in json.loads(given)]))
