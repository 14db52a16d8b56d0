"""A large store for timing: random curves, and copies of episodes that were really played."""

import json
import random
import shutil
import socket
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
from support.processes import wait_for_run

from rollboard import Client
from rollboard.backend.core.home import Home
from rollboard.backend.envs.openenv.server import serve_simulator
from rollboard.backend.envs.registry import TASKS
from rollboard.backend.schemas.events import PlayedEpisode
from rollboard.backend.server.admission.resolve import resolve_spec
from rollboard.backend.server.api.servers import private_runner
from rollboard.backend.server.new_runs import add_run
from rollboard.backend.server.queries import summaries
from rollboard.backend.server.scheduling.ingest import episode_row
from rollboard.backend.server.store import open_database
from rollboard.storage import episodes, metrics, runs

RUNS, POINTS, EPISODES = 500, 10_000_000, 100_000
LONG_STEPS = (100_000, 25_000, 25_000)
RARE_WORD = "zeppelin"
METRICS = (
    *("reward", "kl", "loss", "entropy", "success_rate", "reward_std", "grad_norm", "learning_rate", "epoch"),
    *("rewards/format/mean", "rewards/format/std", "rewards/environment/mean", "rewards/environment/std"),
    *("completions/mean_length", "completions/min_length", "completions/max_length"),
    *("completions/clipped_ratio", "frac_reward_zero_std", "episodes/invalid", "episodes/unscored"),
    *("columns/turns", "clip_ratio/low_mean", "clip_ratio/high_mean", "step_time", "num_tokens"),
)
_POLICIES = ("base", "warm-start", "trained", "expert")
_CASES, _GROUP_SIZE, _COMPARED_RUNS = 100, 4, 20
_SAME_COLUMNS = (
    "scenario, scenario_key, seed, outcome, reward, rewards, success, question, reply, columns, episode"
)


@dataclass(frozen=True)
class Store:
    """A built store: its data folder, its size in `facts`, and the `ids` of runs and episodes to visit."""

    home: Home
    facts: dict
    ids: dict


def random_curves(seed, steps):
    rng, numbers = np.random.default_rng(seed), np.arange(1, steps + 1)
    rise = 1 - np.exp(-3 * numbers / steps)
    values = {name: 0.2 * rng.random(steps) for name in METRICS}
    values["reward"] += rise
    values["success_rate"] += 0.8 * rise
    values["kl"][steps // 2] = 40.0
    values["num_tokens"] = 5000.0 * numbers
    return {name: (numbers, each) for name, each in values.items()}


@contextmanager
def bank_server():
    with serve_simulator(TASKS["bank"].simulator, 16, socket.create_server(("127.0.0.1", 0))) as url:
        yield url


def large_store(folder, scale):
    """Return the store in `folder`, first building it at `scale` times the full size if it is not there."""
    note = folder / "built.json"
    if not note.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        note.write_text(json.dumps(_build(Home(folder), scale)))
    return Store(Home(folder), **json.loads(note.read_text()))


def _play_evaluations(home):
    """Play two real evaluations.

    Return their run ids and each case's episode ids, both by task, and an episode that holds `RARE_WORD`.
    """
    ids, cases = {}, {}
    evaluation = {"policies": ["expert", "random"], "episodes": _CASES}
    with bank_server() as endpoint, private_runner(home) as url, Client(url, home.token()) as client:
        for task, more in (("bank", {"endpoint": endpoint}), ("bank-calls", {})):
            run = wait_for_run(
                client, client.submit({"kind": "eval", "task": task, "evaluation": evaluation, **more})
            )
            assert run.status == "succeeded", run.error
            by_case = {}
            for each in client.episodes(run.id):
                by_case.setdefault(each.scenario_key, []).append(each.id)
            ids[task], cases[task] = run.id, list(by_case.values())
        rare = client.episode(cases["bank-calls"][0][0]).episode
    rare.turns[-1].reply.text += f" {RARE_WORD}"
    return ids, cases, rare


def _build(home, scale):
    started, rng = time.perf_counter(), random.Random(0)
    ids, cases, rare = _play_evaluations(home)
    long_steps = [round(scale * each) for each in LONG_STEPS]
    others = round(scale * RUNS) - len(ids) - len(long_steps)
    steps = -(-(round(scale * POINTS) // len(METRICS) - sum(long_steps)) // others)
    compared = max(5, round(scale * _COMPARED_RUNS))
    in_longest = round(scale * EPISODES / 2)
    in_each = -(-(in_longest - compared * _CASES * len(_POLICIES)) // (others * _GROUP_SIZE))
    with closing(open_database(home)) as database, database.writing() as connection:

        def add(task, steps, groups, held_out, **settings):
            seed = rng.randrange(10**6)
            spec = resolve_spec({"task": task, "seed": seed, "steps": steps, **settings})
            times = {"started_at": time.time() - 600, "finished_at": time.time()}
            run_id, number = add_run(connection, spec, None, status="succeeded", sources={}, **times)
            runs.begin_attempt(connection, number, 1)
            metrics.add_curves(connection, number, 1, random_curves(seed, steps))
            rows = [
                ("train", "training", steps - group * steps // groups, 0, rng.choice(case))
                for group in reversed(range(groups))
                for case in [rng.choice(cases[task])] * _GROUP_SIZE
            ]
            rows += [
                ("held_out", policy, steps, None, case[rng.random() > skill / 3])
                for skill, policy in enumerate(_POLICIES)
                for case in cases[task][:held_out]
            ]
            _copy_episodes(connection, number, rows)
            for name, step in (("warm-start", 0), (f"step-{steps}", steps), ("trained", steps)):
                runs.put_checkpoint(connection, number, name, step, f"checkpoints/{name}")
            summaries.refresh(connection, number)
            return run_id, number

        ids["usual"] = [
            add(
                "bank" if place % 2 or place >= others - compared else "bank-calls",
                steps,
                *((in_each, _CASES) if place >= others - compared else (in_each - 1, 1)),
                grpo={"beta": 0.001 * (1 + place // 2 % 100)},
            )[0]
            for place in range(others)
        ][::-1][:_COMPARED_RUNS]
        ids["compared"] = ids["usual"][:compared]
        longest, number = add("bank-calls", long_steps[0], in_longest // _GROUP_SIZE, _CASES)
        ids["long"] = [longest, *(add("bank", each, in_each, _CASES)[0] for each in long_steps[1:])]
        place = {"run": number, "attempt": 1, "split": "train", "policy": "training", "step": long_steps[0]}
        episodes.add(connection, [{**place, **episode_row(PlayedEpisode(episode=rare, group=1))}])
        held_out = episodes.summaries(connection, number, "held_out")
        ids["episodes"] = [
            each["id"] for each in held_out if each["scenario_key"] == held_out[0]["scenario_key"]
        ]
        facts = _count(connection)
    facts |= {
        "file_mb": home.database.stat().st_size / 1e6,
        "seconds_to_build": time.perf_counter() - started,
    }
    return {"facts": facts, "ids": ids}


def _copy_episodes(connection, run, rows):
    """Copy episodes inside SQLite, since validating each copy in Python would take minutes."""
    cursor = connection.connection.cursor()
    for row in rows:
        cursor.execute(
            f'INSERT INTO episodes (run, attempt, split, policy, step, "group", {_SAME_COLUMNS}) '
            f"SELECT ?, 1, ?, ?, ?, ?, {_SAME_COLUMNS} FROM episodes WHERE id = ?",
            (run, *row),
        )
        cursor.execute(
            "INSERT INTO episode_details SELECT ?, transcript, cut_off, text FROM episode_details "
            "WHERE episode = ?",
            (cursor.lastrowid, row[-1]),
        )


def _count(connection):
    def one(query):
        return connection.exec_driver_sql(query).scalar_one()

    numbers = connection.exec_driver_sql("SELECT number FROM runs").scalars().all()
    lengths = [len(steps) for run in numbers for steps, _ in metrics.read(connection, run).values()]
    return {
        "runs": len(numbers),
        "points": sum(lengths),
        "episodes": one("SELECT count(*) FROM episodes"),
        "steps_in_longest_run": max(lengths),
        "episodes_in_longest_run": one("SELECT max(n) FROM (SELECT count(*) n FROM episodes GROUP BY run)"),
        "mean_episode_bytes": round(one("SELECT avg(length(episode)) FROM episodes")),
    }
