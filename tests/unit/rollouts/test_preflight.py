"""The preflight: each finding on a server that deserves it, and none on one that does not."""

import itertools
import random
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

import pytest
from support.faulty_server import Answer, Corridor, FaultyServer, Quiz, action_schema
from support.processes import wait_until
from support.rollouts import finding_codes, preflight
from support.servers import error, scripted_server

from rollboard.backend.envs.openenv.client import Endpoint, OpenEnvSession
from rollboard.backend.envs.openenv.server import serve_simulator
from rollboard.backend.envs.openenv.slots import Slots
from rollboard.backend.envs.tasks.bank.task import BANK
from rollboard.backend.rollouts.preflight.checks import run_preflight
from rollboard.backend.rollouts.sessions import lease
from rollboard.backend.rollouts.sessions.access import save_token
from rollboard.backend.server.admission.resolve import resolve_spec


def check(home, environment, definition=None, **options):
    with FaultyServer(environment, **options) as server:
        return preflight(home, server.url, definition)


def finding(report, code):
    (found,) = [each for each in report.findings if each.code == code]
    return found


@pytest.mark.parametrize(("cap", "stated", "opened"), [(1, 1, 1), (5, 5, 5), (500, None, 32)])
def test_a_sound_server_has_no_warning_and_shows_its_cap(home, cap, stated, opened):
    with FaultyServer(Corridor, cap, prefix="/envs/corridor") as server:
        report = preflight(home, server.url, {"scenarios": [{"reset": {"length": 3}}]})
        wait_until(lambda: not server.active)
    assert finding_codes(report) == set()
    assert (report.max_sessions, report.sessions_opened, server.most_active) == (stated, opened, opened)
    assert (report.replayable, report.replayable_when_reused, report.seed_picks_case) == (True, True, True)
    assert ("single_session" in [each.code for each in report.findings]) == (cap == 1)
    assert 0 < report.latency.median_seconds <= report.latency.max_seconds
    invalid = {each.name: each.invalid for each in report.baselines}
    assert invalid == {"junk": 8, "empty": 8, "repeated": 0, "random": 0}


def test_faults_change_no_finding(home):
    report = check(home, Corridor, cap=3, fault_share=0.1, delay=0.1)
    assert (finding_codes(report), report.max_sessions, report.replayable) == (set(), 3, True)


class OneCase(Corridor):
    def reset(self, **_):
        return super().reset(0)


class NextOnReuse(Corridor):
    resets = 0

    def reset(self, **_):
        self.resets += 1
        return super().reset(self.resets)


class Noisy(Corridor):
    def step(self, action):
        observation, reward, done = super().step(action)
        return observation, reward - random.random() / 100, done


class HiddenBySeed(Corridor):
    def observe(self):
        return {}


class NeverPays(Corridor):
    def step(self, action):
        observation, _, done = super().step(action)
        return observation, None, done


class PaysAtTheEnd(Corridor):
    def step(self, action):
        observation, _, done = super().step(action)
        return observation, observation["won"] if done else None, done


class PaysByLength(Quiz):
    def step(self, action):
        return {}, len(action["answer"]) / 100, True


class PaysForSilence(Quiz):
    def step(self, action):
        return {}, -len(action["answer"]), True


class PaysAnything(Quiz):
    def step(self, action):
        return {}, 1, True


class PaysToWait(Corridor):
    def step(self, action):
        observation, reward, done = super().step(action)
        return observation, 0.5 if action["move"] == "left" else reward, done


class Punishing(Corridor):
    def step(self, action):
        observation, reward, done = super().step(action)
        return observation, reward - 5, done


class Raises(Corridor):
    def step(self, action):
        return super().step(action) if action != {"move": "left"} else {}["wall"]


class Picky(Quiz):
    def step(self, action):
        raise Answer(error("VALIDATION_ERROR"))


class Unpublished(Quiz):
    schemas: ClassVar = {}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (OneCase, {"seed_ignored"}),
        (NextOnReuse, {"seed_ignored"}),
        (Noisy, {"not_replayable"}),
        (HiddenBySeed, set()),
        (NeverPays, {"no_reward"}),
        (PaysAtTheEnd, set()),
        (Quiz, {"constant_reward"}),
        (PaysByLength, {"junk_rewarded"}),
        (PaysForSilence, {"junk_rewarded"}),
        (PaysAnything, {"junk_rewarded", "constant_reward"}),
        (PaysToWait, {"stalling_pays"}),
        (Punishing, {"quitting_pays"}),
        (Raises, {"step_errors"}),
        (Picky, {"random_rejected", "nothing_accepted"}),
        (Unpublished, {"no_schema", "constant_reward"}),
    ],
)
def test_each_flawed_server_gets_its_findings(home, environment, expected):
    report = check(home, environment, cap=2)
    assert finding_codes(report) == expected
    assert (report.ok, report.can_train) == (True, environment not in (NeverPays, Picky))
    assert report.replayable_when_reused == (environment not in (NextOnReuse, Noisy))


class TakesCells:
    """Against a random opponent. Like a game in native code, it trusts that a move is one that it listed."""

    schemas: ClassVar = {"action": action_schema(cell={"type": "integer"})}
    unlisted: ClassVar = []

    def reset(self, **_):
        self.free = list(range(9))
        return {"legal_actions": self.free}

    def step(self, action):
        if not isinstance(cell := action.get("cell"), int):
            raise Answer(error("VALIDATION_ERROR"))
        if cell not in self.free:
            self.unlisted.append(cell)
        self.free.remove(cell)
        self.free.remove(random.choice(self.free))
        return {"legal_actions": self.free}, cell / 9, len(self.free) == 1


def test_no_number_is_sent_that_the_observation_does_not_list(home):
    report = check(home, TakesCells, cap=2)
    assert TakesCells.unlisted == []
    assert finding_codes(report) == {"not_replayable"}
    assert {each.name: each.scored for each in report.baselines}["repeated"] == 8


def test_a_server_that_dies_during_the_checks_gets_no_run(home):
    class DiesOfJunk(Quiz):
        def step(self, action):
            if not action["answer"]:
                threading.Thread(target=server.stop).start()  # Stopping waits for this very session.
            return super().step(action)

    with FaultyServer(DiesOfJunk, cap=2) as server:
        report = preflight(home, server.url)
    assert not report.ok
    assert "stopped during the checks" in finding(report, "unreachable").message


@pytest.mark.parametrize(
    ("environment", "definition"),
    [
        (PaysToWait, {"turn_penalty": 0.6, "invalid_penalty": 10}),
        (Punishing, {"invalid_penalty": 60}),
        (Raises, {"raised_errors": "invalid"}),
    ],
)
def test_following_a_findings_advice_clears_it(home, environment, definition):
    assert finding_codes(check(home, environment, definition, cap=2)) == set()


@pytest.mark.parametrize(
    "definition",
    [
        {"template": "{{ observation.nope }}"},
        {"success": "observation.nope"},
        {"success": None, "success_bonus": 1},
    ],
)
def test_a_definition_that_can_score_nothing_stops_every_run(home, definition):
    report = check(home, Corridor, definition, cap=2)
    assert (report.ok, finding(report, "grading_errors").severity) == (False, "error")


def test_a_reward_that_comes_late_is_waited_for(home):
    class Marathon(Corridor):
        def step(self, action):
            super().step(action)
            return {}, self.position if len(self.path) == 25 else None, len(self.path) == 25

    assert "no_reward" not in finding_codes(check(home, Marathon, {"max_turns": 30}, cap=2))
    assert not check(home, Marathon, cap=2).can_train
    assert check(home, Marathon, {"null_rewards": "unpaid"}, cap=2).can_train


def test_a_run_that_holds_the_only_session_does_not_stop_another_being_queued(home):
    with FaultyServer(Quiz, cap=1) as server, Slots(home.endpoint_folder(server.url), 1).try_acquire():
        report = preflight(home, server.url, endpoint_check_seconds=2)
    assert (finding_codes(report), report.can_train, report.is_conclusive) == ({"busy"}, True, False)


def test_shaping_makes_a_server_without_rewards_trainable(home):
    definition = {"reward_weight": 0, "success": "observation.won", "success_bonus": 1}
    assert finding_codes(check(home, NeverPays, definition, cap=2)) == set()


@pytest.mark.parametrize(("cases", "can_train"), [(5, True), (10**9, False)])
@pytest.mark.parametrize("in_order", [True, False])
def test_a_server_that_ignores_seeds_is_trainable_only_if_its_cases_recur(home, cases, can_train, in_order):
    counter, rng = itertools.count(), random.Random(0)

    class Unseeded(Corridor):
        def reset(self, **_):
            return super().reset(next(counter) % cases if in_order else rng.randrange(cases))

    report = check(home, Unseeded, cap=2)
    assert finding_codes(report) == {"seed_ignored", "not_replayable"}
    assert (report.ok, report.can_train, report.replayable) == (True, can_train, False)


def test_only_the_reset_argument_that_does_nothing_is_named(home):
    """`length` is given its default, so leaving it out changes nothing either."""
    report = check(home, Corridor, {"scenarios": [{"reset": {"length": 3, "dificulty": "hard"}}]}, cap=2)
    assert "dificulty" in finding(report, "reset_argument_ignored").message


def test_a_reset_argument_of_the_wrong_type_is_an_error(home):
    report = check(home, Corridor, {"scenarios": [{"reset": {"length": "3"}}]})
    assert (finding_codes(report), report.ok) == ({"reset_failed"}, False)


def test_a_bundled_task_adds_its_expert(home):
    with serve_simulator(BANK.simulator) as url:
        report = run_preflight(resolve_spec({"task": "bank", "endpoint": url}), home)
    means = {each.name: each.mean_reward for each in report.baselines}
    assert (means["expert"], means["junk"], finding_codes(report)) == (1.25, -0.25, set())


@contextmanager
def web_server(respond):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            status, body = respond(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_dead_server_is_unreachable(home, dead_url):
    report = preflight(home, dead_url)
    assert (finding_codes(report), report.ok, report.max_sessions, report.replayable) == (
        {"unreachable"},
        False,
        None,
        None,
    )


@pytest.mark.parametrize("body", [b'{"status": "healthy"}', b"<html>", b"\xff", b"[" * 5000])
def test_a_healthy_server_may_not_be_openenv(home, body):
    with web_server(lambda _: (200, body)) as url:
        assert finding_codes(preflight(home, url)) == {"not_openenv"}


def test_another_websocket_protocol_is_not_openenv(home):
    with scripted_server(None, on_reset=lambda *_: '{"hello": 1}') as url:
        assert finding_codes(preflight(home, url)) == {"not_openenv"}


def test_a_wrong_path_gives_403_and_is_not_taken_for_a_missing_token(home):
    with FaultyServer(Quiz) as server:
        assert finding_codes(preflight(home, f"{server.url}/web")) == {"not_openenv"}


def test_a_private_server_needs_its_token(home):
    with FaultyServer(Corridor, cap=2, token="s3cret") as server:
        assert finding_codes(preflight(home, server.url)) == {"unauthorized"}
        save_token(home, server.url, "s3cret")
        assert preflight(home, server.url).ok


def test_a_sleeping_server_is_polled_until_it_wakes(home):
    statuses = iter([503, 503])
    with web_server(lambda _: (next(statuses, 200), b'{"status": "healthy"}')) as url:
        assert preflight(home, url).description.health == "healthy"


@pytest.mark.parametrize(("status", "splits"), [(200, ["train", "test"]), (501, [])])
def test_splits_are_listed_where_the_server_has_them(home, status, splits):
    routes = {
        "/list_environments": (200, b'["maze"]'),
        "/maze/splits": (status, b'[{"name": "train"}, "test"]'),
    }
    with web_server(lambda path: routes.get(path, (200, b"{}"))) as url:
        assert preflight(home, url).description.splits == splits


def test_a_server_that_never_wakes_is_given_up_on(home):
    with web_server(lambda _: (503, b"")) as url:
        assert finding_codes(preflight(home, url, endpoint_check_seconds=2)) == {"unreachable"}


def test_a_full_server_is_busy_though_it_says_healthy(home, monkeypatch):
    monkeypatch.setattr(lease, "_FULL_SECONDS", 0.2)
    with FaultyServer(Quiz, cap=1) as server, closing(OpenEnvSession(Endpoint(server.url))):
        wait_until(lambda: server.active)
        report = preflight(home, server.url)
    assert (finding_codes(report), report.description.health) == ({"busy"}, "healthy")


def test_the_cap_is_not_probed_under_a_run(home):
    with FaultyServer(Corridor, cap=4) as server:
        preflight(home, server.url)
        server.most_active, server.counts["full"] = 0, 0
        with Slots(home.endpoint_folder(server.url), 4).try_acquire():
            report = preflight(home, server.url)
    assert server.most_active < 4
    assert (server.counts["full"], report.sessions_opened, report.replayable) == (0, 4, True)


def test_checks_that_run_out_of_time_say_so(home):
    class Slow(Corridor):
        def step(self, action):
            time.sleep(1)
            return super().step(action)

    with FaultyServer(Slow, cap=2) as server:
        report = preflight(home, server.url, endpoint_check_seconds=3)
    assert (report.ok, finding_codes(report), report.seed_picks_case) == (True, {"incomplete"}, None)
