"""TRL's own `VLLMGeneration`, with a plain transformers model where vLLM would be."""

import json
from types import SimpleNamespace
from unittest.mock import create_autospec

import torch
from transformers import AutoModelForCausalLM
from trl.generation import vllm_generation
from trl.generation.vllm_client import VLLMClient
from trl.trainer import grpo_trainer

NEUTRAL = {"n": 1, "repetition_penalty": 1, "top_p": 1, "top_k": 0, "min_p": 0, "logprobs": 0}


class VllmDraws:
    """Samples from `network` as vLLM 0.35 does: the allowed tokens, then the bias, then the temperature.

    It knows no complete action. It refuses what vLLM would, and any parameter that it does not implement.
    """

    def __init__(self):
        self.requests = []
        self.script = None  # From a prompt to its reply and log-probabilities, instead of sampling.
        self.max_listed, self.logprobs_mode = 1024, "processed_logprobs"

    @torch.no_grad()
    def draw(
        self, prompt, max_tokens, temperature, stop_token_ids, allowed_token_ids=None, logit_bias=None, **rest
    ):
        assert rest == NEUTRAL
        self.requests.append((prompt, max_tokens))
        if self.script is not None:
            return self.script(prompt)
        shift = self._shift(allowed_token_ids, logit_bias or {})
        ids, log_probs, cache = [], [], None
        while len(ids) < max_tokens and not set(ids[-1:]) & set(stop_token_ids):
            output = self.network(torch.tensor([ids[-1:] or prompt]), cache=cache, use_cache=True)
            logits, cache = output.logits[0, -1], output.cache
            scores = ((logits + shift) / temperature).log_softmax(-1)
            ids.append(int(scores.exp().multinomial(1)))
            reported = scores if self.logprobs_mode == "processed_logprobs" else logits.log_softmax(-1)
            log_probs.append(float(reported[ids[-1]]))
        return ids, log_probs

    def _shift(self, allowed, bias):
        if allowed == [] or max(len(allowed or []), len(bias)) > self.max_listed:
            raise ValueError("No allowed tokens, or too many tokens listed")
        shift = torch.zeros(self.network.config.vocab_size)
        if allowed is not None:
            shift -= torch.inf
            shift[allowed] = 0
        shift[[int(token) for token in bias]] += torch.tensor(list(bias.values())).clamp(-100, 100)
        return shift


class FakeVllm(VllmDraws):
    """Like the real one, it knows only the weights that it loaded or was sent."""

    def __init__(self, monkeypatch, served):
        super().__init__()
        self.served, self.syncs = served, 0
        for name, stand_in in {
            "is_vllm_available": lambda **_: True,
            "ensure_master_addr_port": lambda: None,
            "LLM": self._colocated,
            "SamplingParams": dict,
            "VLLMClient": self._client,
        }.items():
            monkeypatch.setattr(vllm_generation, name, stand_in, raising=False)
        monkeypatch.setattr(grpo_trainer, "is_vllm_available", lambda **_: True)
        # TRL sets these for vLLM, and they must not outlive the test.
        for variable, value in (("RANK", "0"), ("LOCAL_RANK", "-1"), ("WORLD_SIZE", "1")):
            monkeypatch.setenv(variable, value)

    def _colocated(self, **options):
        self.options, self.network = options, AutoModelForCausalLM.from_pretrained(options["model"])
        self.logprobs_mode = options["logprobs_mode"]
        runner = SimpleNamespace(model=SimpleNamespace(load_weights=self._load))
        executor = SimpleNamespace(driver_worker=SimpleNamespace(model_runner=runner))

        def generate(prompts, sampling_params, use_tqdm):
            return [_output(each["prompt_token_ids"], *draw(each, sampling_params)) for each in prompts]

        def draw(prompt, params):
            return self.draw(prompt["prompt_token_ids"], **params)

        return SimpleNamespace(
            llm_engine=SimpleNamespace(model_executor=executor),
            generate=generate,
            reset_prefix_cache=self._synced,
        )

    def _client(self, **options):
        self.options, self.network = options, AutoModelForCausalLM.from_pretrained(self.served)

        def generate(prompts, features, structured_outputs_regex, return_sampling_mask, **params):
            assert not (features or structured_outputs_regex or return_sampling_mask)
            params |= json.loads(json.dumps(params.pop("generation_kwargs")))  # As in a request's body.
            drawn = [self.draw(ids, **params) for ids in prompts]
            return {
                "prompt_ids": prompts,
                "completion_ids": [ids for ids, _ in drawn],
                "logprobs": [[[value] for value in values] for _, values in drawn],
            }

        client = create_autospec(VLLMClient, instance=True)
        client.generate.side_effect = generate
        client.update_named_params.side_effect = lambda _, weights: self._load(weights)
        client.reset_prefix_cache.side_effect = self._synced
        client.get_server_info.return_value = {"model_config": {"logprobs_mode": self.logprobs_mode}}
        return client

    def _load(self, weights):
        for name, weight in weights:
            self.network.get_parameter(name).data.copy_(weight)

    def _synced(self):
        self.syncs += 1


def _output(prompt, ids, log_probs):
    ranked = [
        {token: SimpleNamespace(rank=1, logprob=value)} for token, value in zip(ids, log_probs, strict=True)
    ]
    return SimpleNamespace(prompt_token_ids=prompt, outputs=[SimpleNamespace(token_ids=ids, logprobs=ranked)])
