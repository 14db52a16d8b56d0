"""Playing by hand through the runner."""

import random
import stat

import pytest
from support.faulty_server import Corridor, FaultyServer
from support.processes import read_files, wait_for_run, wait_until

from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.rollouts.inspector import live

RIGHT = {"move": "right"}


@pytest.fixture
def server():
    with FaultyServer(Corridor, cap=1) as server:
        yield server


def wait_for_turn(client, session):
    wait_until(lambda: client.session(session.id).working_on is None)
    return client.session(session.id)


def play(client, values, *moves, session=None):
    session = session or wait_for_turn(client, client.start_session(values, {"length": 9}, 8))
    for move in moves:
        session = wait_for_turn(client, client.step(session.id, values, move))
    return session


@pytest.mark.slow
def test_a_session_shows_its_frames_and_is_saved_under_all_who_played(client, server, tiny_model):
    values = {"task": server.url}
    session = play(client, values, RIGHT, {"move": "up"}, "random", str(tiny_model))
    by_hand, refused, by_chance, by_model = session.episode.turns
    assert session.frames[0].text == '{"type": "reset", "data": {"length": 9, "seed": 8}}'
    assert (by_hand.observation["position"], by_hand.reward) == (1, Corridor.reward(8, ["right"]))
    assert by_hand.latency_seconds > 0
    assert "VALIDATION_ERROR" in refused.invalid_reason
    assert by_chance.observation is not None
    assert "position: " in by_model.prompt[-1]["content"]
    assert session.state == {"steps": 3}

    stored = client.episode(client.save_session(session.id))
    assert (stored.policy, stored.split) == (f"hand + random + {tiny_model}", "inspector")
    assert stored.episode.turns == session.episode.turns
    assert client.run(stored.run_id).held_out_episodes == 0, "hand play stays out of comparisons"
    client.close_session(session.id)
    wait_until(lambda: not server.active)
    with pytest.raises(NotFound, match="Reset to begin"):
        client.session(session.id)


def test_an_idle_session_frees_its_slot_and_goes_on_by_replay(client, server, monkeypatch):
    session = play(client, {"task": server.url}, RIGHT)
    assert (session.holds_slot, len(server.active)) == (True, 1)
    monkeypatch.setattr(live, "IDLE_SECONDS", 0)
    wait_until(lambda: not server.active)
    assert play(client, {"task": server.url}, RIGHT, session=session).episode.observation["position"] == 2


@pytest.mark.slow
def test_a_session_gives_way_to_a_run_in_another_process(client, server):
    values = {"task": server.url}
    run = client.submit({**values, "kind": "eval", "evaluation": {"policies": ["random"], "episodes": 100}})
    session = play(client, values, RIGHT)  # The job is still starting.
    server.counts.clear()
    wait_for_run(client, run)
    assert (client.compare([run.id]).policies[0].scored, server.counts["full"]) == (100, 0)
    assert not client.session(session.id).holds_slot


def test_a_session_that_cannot_be_replayed_says_so_and_keeps_its_turns(client, monkeypatch):
    class Noisy(Corridor):
        def step(self, action):
            return super().step(action)[0], random.random(), False

    monkeypatch.setattr(live, "IDLE_SECONDS", 0)
    with FaultyServer(Noisy) as server:
        before = play(client, {"task": server.url}, RIGHT)
        wait_until(lambda: not server.active)
        after = play(client, {"task": server.url}, RIGHT, session=before)
    assert "went another way" in after.problem
    assert after.episode == before.episode


@pytest.mark.slow
def test_the_preview_follows_the_template_and_counts_the_models_tokens(client, server, tiny_model):
    from transformers import AutoTokenizer

    overview = client.overview({"task": server.url, "model": str(tiny_model)})
    values = overview.spec.model_dump()
    values["definition"]["template"] = "Go to {{ observation.goal }}."

    def counted():
        preview = client.preview(values, overview.description.first_observation)
        return None if preview.is_counting else preview

    preview = wait_until(counted)
    prompt = AutoTokenizer.from_pretrained(tiny_model).apply_chat_template(
        preview.messages, add_generation_prompt=True
    )
    assert (preview.messages[-1]["content"], preview.tokens) == ("Go to 1.", len(prompt["input_ids"]))


def test_a_pasted_token_stays_in_one_private_file(client, home):
    with FaultyServer(Corridor, cap=2, token="s3cret-value") as server:
        values = {"task": server.url}
        with pytest.raises(BadInput, match="wants a token"):
            client.start_session(values, {}, 0)
        client.change_token(server.url.replace("http", "ws") + "/ws", "s3cret-value")
        client.save_session(play(client, values, RIGHT).id)
        run = wait_for_run(
            client, client.submit({**values, "kind": "eval", "evaluation": {"policies": ["random"]}})
        )
        (holder,) = [path for path, data in read_files(home.path).items() if b"s3cret-value" in data]
        assert (run.status, holder.name, stat.S_IMODE(holder.stat().st_mode)) == ("succeeded", "token", 0o600)
        client.change_token(server.url, None)
        assert "wants a token" in client.overview(values).problem
