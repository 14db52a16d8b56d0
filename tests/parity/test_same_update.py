"""The learner against stock TRL: the same log-probabilities, loss, metrics and gradients.

These are also the contract tests of the private hooks that `TrlTrainer` uses.
"""

import pytest
import torch
from datasets import Dataset
from support.fake_vllm import FakeVllm
from support.families import SHAPES
from support.tiny_model import DEVICE, generate_greedy, load, sample_ids, save_tiny_model
from torch.optim.optimizer import register_optimizer_step_pre_hook
from trl import GRPOTrainer

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode, Reply, Scenario, Turn
from rollboard.backend.training.advantages import compute_advantages, weighted_calls
from rollboard.backend.training.distributed import SINGLE_PROCESS
from rollboard.backend.training.learner import Learner
from rollboard.backend.training.metrics import rollout_metrics
from rollboard.backend.training.models import prefix_cache, scoring, shared_prefixes
from rollboard.backend.training.models.adapters import prepare_to_train, trainable_weights
from rollboard.backend.training.models.architectures import ARCHITECTURES
from rollboard.backend.training.models.sampling import Prompt
from rollboard.backend.training.trl_config import grpo_config

SHARED = list(range(10, 40))
# Prompts of different lengths, one the start of another; replies that repeat, branch and are one token long.
PROMPTS = [[*SHARED, 50, 51, 52], [*SHARED, 50], [60, 61, *SHARED[:7]]]
REPLIES = [
    [[70, 71, 72, 2], [70, 71, 73], [70, 71, 72, 2], [74]],
    [[51, 52, 70, 71], [2], [80, 81, 82, 83, 84, 85], [70, 71]],
    [[90, 91], [90, 92, 2], [93], [90, 91, 94]],
]
REWARDS = [[1.0, 0.0, 1.0, -0.25], [0.5, 0.25, 2.0, 0.0], [1.0, 1.0, 1.0, 1.0]]


def _shake(network, seed):
    """A new adapter is a no-op with half its gradients 0, which would hide mistakes."""
    generator = torch.Generator().manual_seed(seed)
    has_adapter = hasattr(network, "peft_config")
    for name, parameter in network.named_parameters():
        if "lora_B.default" in name or not has_adapter:
            parameter.data += 0.02 * torch.randn(parameter.shape, generator=generator).to(DEVICE)


def _prepare(folder, tmp_path, settings, tuning="lora", trl=None, precision="float32", steps=1, **compute):
    grpo = {"prompts_per_step": 3, "group_size": 4, "beta": 0.3, "max_grad_norm": 1e9, **settings}
    sampling = {"temperature": 0.7, "max_reply_tokens": 6}
    choices = {"tuning": tuning, "trl": trl or {}, "compute": compute}
    spec = RunSpec(task="bank", model="tiny", steps=steps, grpo=grpo, sampling=sampling, **choices)
    model = load(folder, precision, **compute)
    prepare_to_train(model, spec)
    _shake(model.network, 1)  # As a warm start would, so the files on disk are no longer the reference.
    return model, grpo_config(spec, model.hardware, steps, tmp_path)


def _plain(*arguments, **options):
    """With none of our layers or attention in it."""
    return _prepare(*arguments, **{**options, "shared_prefixes": False})


def _vllm_log_probs(reply):
    return [-12.0 + token % 7 for token in reply]


def _stock_trainer(model, config):
    assert not model.shares_prefixes
    if not model.has_adapter:  # Stock TRL loads its reference by the model's name.
        model.network.config.name_or_path = f"{config.output_dir}/reference"
        model.network.save_pretrained(model.network.config.name_or_path)

    def rollout(prompts, trainer):
        rows = [(int(prompt), place % 4) for place, prompt in enumerate(prompts)]
        return {
            "prompt_ids": [PROMPTS[group] for group, _ in rows],
            "completion_ids": [REPLIES[group][member] for group, member in rows],
            "logprobs": [_vllm_log_probs(REPLIES[group][member]) for group, member in rows],
            "given": [REWARDS[group][member] for group, member in rows],
        }

    def task(given, **_):
        return given

    dataset = Dataset.from_dict({"prompt": ["0", "1", "2"]})
    options = {"train_dataset": dataset, "processing_class": model.tokenizer, "rollout_func": rollout}
    return GRPOTrainer(model.network, task, config, **options)


def _episode(prompt, reply, reward):
    reason = "end_token" if reply[-1] == 2 else "length"
    turn = Turn(prompt=[], reply=Reply(text="", finish_reason=reason, prompt_ids=prompt, token_ids=reply))
    outcome = {"error": "dropped"} if reward is None else {"rewards": {"task": reward}}
    return Episode(scenario=Scenario(name="any", seed=0), turns=[turn], **outcome)


def _groups(extra=()):
    return [
        [*(_episode(prompt, *each) for each in zip(replies, rewards, strict=True)), *extra]
        for prompt, replies, rewards in zip(PROMPTS, REPLIES, REWARDS, strict=True)
    ]


def _learner(model, config, world=SINGLE_PROCESS):
    return Learner(model, config, 1, world)


def _learn(learner, groups=None):
    groups = groups or _groups()
    advantages = compute_advantages(groups, learner.config.scale_rewards)
    return learner.step(weighted_calls(groups, advantages)) | rollout_metrics(groups)


def _one_step(ours_or_stock, groups=None):
    """Return the gradients that reach the optimiser, and the step's metrics."""
    is_ours = isinstance(ours_or_stock, Learner)
    trainer, gradients = ours_or_stock.trainer if is_ours else ours_or_stock, {}
    _shake(trainer.model, 2)  # Away from the reference, so that KL has a gradient.

    def note(*_):
        weights = trainer.model.named_parameters()
        gradients.update({name: each.grad.clone() for name, each in weights if each.grad is not None})

    with register_optimizer_step_pre_hook(note):
        if is_ours:
            return gradients, _learn(ours_or_stock, groups)
        trainer.train()
    return gradients, trainer.state.log_history[0]


def _watch_scores(trainer):
    """Each row's log-probabilities, entropies and reference log-probabilities, as TRL's loss gets them."""
    rows, compute_loss, score = {}, trainer._compute_loss, trainer._get_per_token_logps_and_entropies

    def watching(model, batch):
        def noting(model, ids, mask, width, **options):
            scores = score(model, ids, mask, width, **options)
            values = torch.stack([*scores[:2], batch["ref_per_token_logps"]], dim=-1).detach()
            for row, real, own in zip(ids, mask.bool(), values, strict=True):
                rows[tuple(row[real].tolist())] = own[real[-width:]]
            return scores

        trainer._get_per_token_logps_and_entropies = noting
        return compute_loss(model, batch)

    trainer._compute_loss = watching
    return rows


def _assert_same_step(ours, stock, groups=None):
    (our_gradients, our_log), (stock_gradients, stock_log) = _one_step(ours, groups), _one_step(stock)
    assert our_gradients.keys() == stock_gradients.keys()
    assert (
        len(stock_gradients) == len([each for each in stock.model.parameters() if each.requires_grad]) >= 16
    )
    for name, expected in stock_gradients.items():
        assert (our_gradients[name] - expected).norm() < 1e-4 * expected.norm(), name
    assert stock_log["kl"] > 1e-3
    for name in (
        "loss",
        "kl",
        "entropy",
        "grad_norm",
        "reward",
        "reward_std",
        "rewards/task/mean",
        "rewards/task/std",
    ):
        assert our_log[name] == pytest.approx(stock_log[name], rel=1e-4, abs=1e-6), name
    return our_log, stock_log


@pytest.fixture(autouse=True)
def quiet_trl(monkeypatch):
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")


@pytest.fixture(autouse=True)
def hold_every_shared_prefix(monkeypatch):
    monkeypatch.setitem(shared_prefixes.MIN_TOKENS_SAVED, DEVICE, 1)


@pytest.mark.parametrize(("batch_tokens", "cached"), [(16, False), (1024, False), (1024, True)])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_log_probabilities_and_gradients_equal_stock_trl(
    architecture, batch_tokens, cached, tmp_path, monkeypatch
):
    if not cached:
        monkeypatch.setattr(prefix_cache, "can_cache_activations", lambda _: False)
    folder = save_tiny_model(tmp_path / "model", architecture)
    model, config = _prepare(folder, tmp_path, {}, batch_tokens=batch_tokens)
    assert model.shares_prefixes
    ours, stock = _learner(model, config), _stock_trainer(*_plain(folder, tmp_path, {}))

    our_scores, stock_scores = _watch_scores(ours.trainer), _watch_scores(stock)
    our_log, stock_log = _assert_same_step(ours, stock)
    assert len(stock_scores) == 11
    torch.testing.assert_close(our_scores, stock_scores, rtol=1e-4, atol=1e-5)
    for name in ("num_tokens", "frac_reward_zero_std", "completions/mean_length"):
        assert our_log[name] == pytest.approx(stock_log[name]), name


@pytest.mark.parametrize("batch_tokens", [16, 1024])
@pytest.mark.parametrize("architecture", [name for name, each in ARCHITECTURES.items() if each.runs_on_trees])
def test_each_family_on_the_fast_path_equals_stock_trl(architecture, batch_tokens, tmp_path):
    """Each sliding window is far shorter than the prompts."""
    folder = save_tiny_model(tmp_path / "model", architecture, **SHAPES.get(architecture, {}))
    model, config = _prepare(folder, tmp_path, {}, batch_tokens=batch_tokens)
    assert model.shares_prefixes
    assert (prefix_cache.PrefixCache(model)._decoder is not None) == (
        model.architecture.has_llama_layers and DEVICE == "cpu"
    )
    plain, plain_config = _plain(folder, tmp_path, {})
    replies = sample_ids(model, [Prompt(each, 9, lambda ids: len(ids) == 9) for each in PROMPTS])
    assert replies == [generate_greedy(plain, each, 9) for each in PROMPTS]
    _assert_same_step(_learner(model, config), _stock_trainer(plain, plain_config))


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_a_recurrent_family_equals_stock_trl_though_its_reference_shares_prompts(tuning, tmp_path):
    folder, cached = save_tiny_model(tmp_path / "model", "lfm2", **SHAPES["lfm2"]), []
    model, config = _prepare(folder, tmp_path, {}, tuning, batch_tokens=64)
    model.network.get_decoder().register_forward_pre_hook(
        lambda _, __, options: cached.append(options["use_cache"]), with_kwargs=True
    )
    _assert_same_step(_learner(model, config), _stock_trainer(*_plain(folder, tmp_path, {}, tuning)))
    assert sum(cached) == 2 * len(PROMPTS)


@pytest.mark.parametrize("in_loss", [False, True])
def test_a_step_that_runs_out_of_memory_is_split_and_stays_the_same(in_loss, tiny_model, tmp_path):
    model, config = _prepare(tiny_model, tmp_path, {}, batch_tokens=256, shared_prefixes=False)
    passes = []

    def refuse(_, ids, __):
        if torch.is_grad_enabled() == in_loss:
            passes.append(ids[0].numel())
            if len(passes) > 1 and passes[-1] > 100:  # After one micro-batch has left its results.
                raise torch.OutOfMemoryError

    model.network.get_input_embeddings().register_forward_hook(refuse)
    _assert_same_step(_learner(model, config), _stock_trainer(*_plain(tiny_model, tmp_path, {})))
    assert model.batch_tokens == 64


@pytest.mark.parametrize(
    ("settings", "compute"),
    [
        ({"loss_type": "dapo"}, {"batch_tokens": 38}),
        ({"loss_type": "grpo", "scale_rewards": "batch"}, {"batch_tokens": 38}),
        ({"loss_type": "dr_grpo", "scale_rewards": "none"}, {"batch_tokens": 16}),
        ({}, {"shared_prefixes": False, "batch_tokens": 120}),
    ],
)
def test_splitting_a_step_does_not_change_it(settings, compute, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setitem(scoring.PROJECTION_ROWS, DEVICE, 3)
    ours = _learner(*_prepare(tiny_model, tmp_path, settings, **compute))
    _assert_same_step(ours, _stock_trainer(*_plain(tiny_model, tmp_path, settings)))


def test_an_unscored_episode_is_as_if_it_never_happened(tiny_model, tmp_path):
    ours = _learner(*_prepare(tiny_model, tmp_path, {}))
    groups = _groups(extra=[_episode(SHARED, [99, 98], None)])
    our_log, _ = _assert_same_step(ours, _stock_trainer(*_plain(tiny_model, tmp_path, {})), groups)
    assert our_log["episodes/unscored"] == 3


@pytest.mark.parametrize("trl", [{}, {"lr_scheduler_type": "inverse_sqrt", "optim": "adafactor"}], ids=str)
def test_several_steps_leave_the_weights_that_trls_own_loop_does(trl, tiny_model, tmp_path):
    """Clipping, the schedule and the optimiser's state all act between steps, where the loop is ours."""
    settings = {"max_grad_norm": 0.05, "learning_rate": 1e-3, "schedule": "linear", "warmup_fraction": 0.4}
    if trl:
        del settings["schedule"]
    ours = _learner(*_prepare(tiny_model, tmp_path, settings, trl=trl, steps=5))
    stock = _stock_trainer(*_plain(tiny_model, tmp_path, settings, trl=trl, steps=5))
    before = torch.cat([each.detach().flatten() for each in trainable_weights(ours.model)])
    logs = [_learn(ours) for _ in range(5)]
    stock.train()
    for our_log, stock_log in zip(logs, stock.state.log_history[:5], strict=True):
        assert our_log["grad_norm"] > 0.05
        for name in ("learning_rate", "grad_norm", "epoch", "num_tokens"):
            assert our_log[name] == pytest.approx(stock_log[name], rel=1e-3), name
    found, expected = (
        torch.cat([each.detach().flatten() for each in network.parameters() if each.requires_grad]) - before
        for network in (ours.model.network, stock.model)
    )
    assert (found - expected).norm() < 1e-2 * expected.norm()


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_several_turns_and_an_unscored_row_give_stock_trls_step(architecture, tmp_path):
    """Stock TRL gets an episode as one row, with the environment's tokens masked."""
    said = [[[70, 71], [72, 2]], [[70, 71], [73], [74, 2]], [[75, 2]], [[70, 76], [2]]]
    rewards, heard = [1.0, 0.0, 0.5, None], [40, 41, 42]
    group, rows, masks = [], [], []
    for replies, reward in zip(said, rewards, strict=True):
        episode, row, mask = _episode(SHARED, replies[0], reward), [*replies[0]], [1] * len(replies[0])
        for reply in replies[1:]:
            episode.turns += _episode(SHARED + row + heard, reply, 0).turns
            row, mask = row + heard + reply, mask + [0] * len(heard) + [1] * len(reply)
        group.append(episode)
        rows.append(row)
        masks.append([0] * len(mask) if reward is None else mask)

    folder, settings = save_tiny_model(tmp_path / "model", architecture), {"prompts_per_step": 1}
    ours = _learner(*_prepare(folder, tmp_path, settings, batch_tokens=16))
    stock = _stock_trainer(*_plain(folder, tmp_path, settings))
    whole = {"prompt_ids": [SHARED] * 4, "completion_ids": rows, "env_mask": masks}
    stock.rollout_func = lambda *_: {**whole, "logprobs": None, "given": rewards}
    _assert_same_step(ours, stock, [group])


def test_tied_groups_still_carry_the_kl_gradient(tiny_model, tmp_path):
    learner = _learner(*_prepare(tiny_model, tmp_path, {}))
    gradients, _ = _one_step(learner, [[_episode(SHARED, [70, 71], 1.0)] * 4])
    assert gradients
    assert all(each.norm() > 0 for each in gradients.values())


@pytest.mark.parametrize("precision", ["bf16", "fp16"] if DEVICE == "cuda" else ["bf16"])
def test_a_step_in_16_bits_is_close_to_float32(precision, tiny_model, tmp_path):
    logs = []
    for each in (precision, "float32"):
        learner = _learner(*_prepare(tiny_model, tmp_path, {}, precision=each, batch_tokens=38))
        if learner.trainer.accelerator.scaler is not None:
            learner.trainer.accelerator.scaler._init_scale = 64.0  # At its default the first steps overflow.
        logs.append(_one_step(learner)[1])
    assert logs[0]["grad_norm"] != logs[1]["grad_norm"]
    assert logs[0]["grad_norm"] == pytest.approx(logs[1]["grad_norm"], rel=0.1)


@pytest.mark.parametrize("compute", [{"batch_tokens": 38}, {"shared_prefixes": False}])
def test_full_tuning_equals_stock_trl_with_the_given_weights_as_reference(compute, tiny_model, tmp_path):
    ours = _learner(*_prepare(tiny_model, tmp_path, {}, "full", **compute))
    _assert_same_step(ours, _stock_trainer(*_plain(tiny_model, tmp_path, {}, "full")))


def test_full_tuning_at_beta_0_holds_no_second_model(tiny_model, tmp_path):
    learner = _learner(*_prepare(tiny_model, tmp_path, {"beta": 0}, "full"))
    assert learner.trainer.ref_model is None
    assert "kl" not in _one_step(learner)[1]


@pytest.mark.parametrize(
    "trl",
    [
        {"loss_type": "bnpo", "mask_truncated_completions": True, "use_bias_correction_kl": False},
        {"loss_type": "cispo", "epsilon_high": 0.5, "entropy_coef": 0.3},
        {"loss_type": "sapo", "sapo_temperature_neg": 2, "mask_truncated_completions": True},
        {"loss_type": "luspo", "importance_sampling_level": "sequence", "delta": 2, "entropy_coef": 0.3},
        {"loss_type": "vespo", "mask_truncated_completions": True},
    ],
    ids=lambda trl: trl["loss_type"],
)
def test_trl_fields_give_stock_trls_step_when_it_is_split(trl, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setitem(scoring.PROJECTION_ROWS, DEVICE, 3)
    ours = _learner(*_prepare(tiny_model, tmp_path, {}, trl=trl, batch_tokens=38))
    assert {name: getattr(ours.trainer.args, name) for name in trl} == trl
    our_log, stock_log = _assert_same_step(ours, _stock_trainer(*_plain(tiny_model, tmp_path, {}, trl=trl)))
    if "entropy_coef" in trl:
        for name in ("policy_loss", "entropy_coef"):
            assert our_log[name] == pytest.approx(stock_log[name], rel=1e-4)


def test_masking_keeps_a_reply_that_stopped_at_a_complete_action(tiny_model, tmp_path):
    def gradients(reason):
        group = [_episode(SHARED, [70, 71], 1.0), _episode(SHARED, [72], 0.0)]
        for each in group:
            each.turns[0].reply.finish_reason = reason
        learner = _learner(*_prepare(tiny_model, tmp_path, {}, trl={"mask_truncated_completions": True}))
        return _one_step(learner, [group])[0]

    assert gradients("complete_action")
    assert not gradients("length")


@pytest.mark.parametrize(("tuning", "shared"), [("lora", True), ("full", True), ("lora", False)])
def test_activation_checkpointing_runs_layers_again_for_the_same_step(tuning, shared, tiny_model, tmp_path):
    model, config = _prepare(
        tiny_model, tmp_path, {}, tuning, activation_checkpointing=True, shared_prefixes=shared
    )
    ours, passes = _learner(model, config), []
    model.network.get_decoder().layers[0].mlp.register_forward_pre_hook(
        lambda *_: passes.append(torch.is_grad_enabled())
    )
    _assert_same_step(ours, _stock_trainer(*_plain(tiny_model, tmp_path, {}, tuning)))
    assert passes.count(True) == 2

    passes.clear()
    for scores in scoring.log_probs_with_gradients(
        model, [Reply(text="", prompt_ids=SHARED, token_ids=[70])]
    ):
        scores.sum().backward()
    assert passes == [True, True], "the warm start's pass"

    (reply,) = sample_ids(model, [Prompt(SHARED, 5, lambda ids: len(ids) == 5)])
    assert reply == generate_greedy(model, SHARED, 5)


def test_a_4_bit_base_equals_stock_trl(tiny_model, tmp_path):
    ours, stock = (
        build(*prepare(tiny_model, tmp_path, {}, quantization="4bit"))
        for build, prepare in ((_learner, _prepare), (_stock_trainer, _plain))
    )
    assert ours.model.is_4bit
    _assert_same_step(ours, stock)


def test_the_adapter_on_a_4_bit_base_is_not_rounded_to_bf16(tiny_model, tmp_path):
    model, config = _prepare(tiny_model, tmp_path, {}, precision="bf16", quantization="4bit")
    before = [each.clone() for each in trainable_weights(model)]
    _learner(model, config)
    torch.testing.assert_close(trainable_weights(model), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "trl", [{"vllm_importance_sampling_mode": "token_truncate"}, {"off_policy_mask_threshold": 0.5}]
)
def test_vllms_probabilities_correct_the_loss_as_in_stock_trl(trl, tiny_model, tmp_path, monkeypatch):
    vllm = FakeVllm(monkeypatch, tiny_model)
    model, config = _prepare(tiny_model, tmp_path, {}, trl=trl, vllm="colocate", batch_tokens=38)
    ours = _learner(model, config)
    groups = _groups()
    replies = [episode.turns[0].reply for group in groups for episode in group]
    overlong = ([*reply.token_ids, 99] for reply in replies)
    vllm.script = lambda _: (ids := next(overlong), _vllm_log_probs(ids))
    samples = {}
    ours.sampler().sample(
        [Prompt(each.prompt_ids, 6, each.token_ids.__eq__) for each in replies], samples.__setitem__
    )
    for index, reply in enumerate(replies):
        assert (samples[index].token_ids, samples[index].policy_version) == (reply.token_ids, 0)
        reply.log_probs = samples[index].log_probs
    monkeypatch.setenv(
        "LOCAL_RANK", "-1"
    )  # The first trainer set it, and it would make this one distributed.
    stock = _stock_trainer(*_plain(tiny_model, tmp_path, {}, trl=trl, vllm="colocate"))
    our_log, _ = _assert_same_step(ours, stock, groups)
    assert our_log["sampling/sampling_logp_difference/mean"] > 0.1
