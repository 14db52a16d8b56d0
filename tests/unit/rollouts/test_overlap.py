"""Environments work while the model does. Each test would time out if the two took turns."""

import threading
from dataclasses import replace

import pytest
from support.servers import observation, scripted_server
from support.tiny_model import load

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.episodes import Reply
from rollboard.backend.envs.tasks.bank.task import BANK
from rollboard.backend.training.models.policy import ModelPolicy
from unit.rollouts.test_play import LOST_CARD, play

TIMEOUT_SECONDS = 20
RESOLVED = observation({"caller": "", "status": "resolved"}, 1.0, True)
ANY_REPLY_IS_LEGAL = replace(BANK, parse=lambda _: {"message": '{"tool": "freeze_card"}'})


def test_a_move_is_made_while_other_replies_are_still_sampled():
    moved = threading.Event()

    class OneByOne:
        gains_from_batches = True

        def stream(self, requests, deliver):
            deliver(1, Reply(text="early"))
            assert moved.wait(TIMEOUT_SECONDS)
            deliver(0, Reply(text="late"))

    with scripted_server(lambda *_: moved.set() or RESOLVED) as url:
        episodes = play(url, OneByOne(), [LOST_CARD] * 2, ANY_REPLY_IS_LEGAL)
    assert [(each.turns[0].reply.text, each.success) for each in episodes] == [
        ("late", True),
        ("early", True),
    ]


def test_the_reference_reads_a_turns_replies_while_the_server_answers_them(tiny_model):
    both_at_work, read = threading.Barrier(3, timeout=TIMEOUT_SECONDS), []

    def read_ahead(replies):
        both_at_work.wait()
        read.extend(replies)

    def on_step(*_):
        both_at_work.wait()
        return RESOLVED

    policy = ModelPolicy(load(tiny_model), SamplingSettings(max_reply_tokens=3), bool, read_ahead=read_ahead)
    with scripted_server(on_step) as url:
        episodes = play(url, policy, [LOST_CARD] * 2, ANY_REPLY_IS_LEGAL)
    assert [each.success for each in episodes] == [True, True]
    assert sorted(each.token_ids for each in read) == sorted(
        each.turns[0].reply.token_ids for each in episodes
    )


def test_a_model_that_fails_mid_turn_fails_the_batch_and_leaves_no_reward():
    class Failing:
        gains_from_batches = True

        def stream(self, requests, deliver):
            deliver(0, Reply(text="early"))
            raise MemoryError

    with scripted_server(lambda *_: RESOLVED) as url, pytest.raises(MemoryError):
        play(url, Failing(), [LOST_CARD] * 2, ANY_REPLY_IS_LEGAL)
