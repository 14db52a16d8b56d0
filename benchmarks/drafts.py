"""What Rollboard makes of OpenEnv servers from their URLs alone.

    .venv/bin/python benchmarks/drafts.py NAME=URL ... [--prompts]

For each it runs the preflight, sends the example to a new session, and plays the drafted task at random. An
action is legal if the server neither refuses it, fails on it nor reports an error in its observation.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from rollboard.backend.client.cli.output import print_table
from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.home import Home
from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.envs.url.actions import reports_error
from rollboard.backend.envs.url.drafting import draft_definition
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.preflight.checks import run_preflight
from rollboard.backend.rollouts.runner import EnvRolloutRunner
from rollboard.backend.rollouts.sessions.access import build_pool
from rollboard.backend.rollouts.sessions.outages import OutageWatch
from rollboard.backend.schemas.choices import add_choices
from rollboard.backend.schemas.formatting import preflight_verdict
from rollboard.backend.server.admission.resolve import resolve_spec

EPISODES, TURNS = 20, 10


def legality(episode: Episode) -> list[bool]:
    return [
        turn.observation is not None and not reports_error({}, turn.observation) for turn in episode.turns
    ]


def measure(home: Home, url: str, shows_prompt: bool) -> dict[str, object]:
    values = {"task": url}
    report = run_preflight(resolve_spec(values), home, values)
    facts: dict[str, object] = {"headline": preflight_verdict(report)}
    facts["findings"] = ", ".join(each.code for each in report.findings if each.severity != "note")
    if not report.ok:
        return facts | {"cause": report.blocking_findings("eval")}
    spec = draft_definition(resolve_spec(add_choices(values, report.choices)), report.description)
    task = replace(resolve_task(spec, report.description, report.rewards), rewards={}, success=None)
    pool = build_pool(spec, home, report, OutageWatch())
    cases = task.validation[:EPISODES] if len(task.validation) >= EPISODES else task.train[:EPISODES]
    played = EnvRolloutRunner(replace(task, max_turns=TURNS), pool).play(
        scripted_policy("random", task, 7), cases
    )
    legal = [each for episode in played for each in legality(episode)]
    if (example := report.description.example) is not None:
        (tried,) = EnvRolloutRunner(replace(task, max_turns=1), pool).play(
            FunctionPolicy(lambda _: example), cases[:1]
        )
        ending = ", and ends the episode" * (tried.stop_reason == "done")
        facts["example"] = f"{example}: {'accepted' if legality(tried) == [True] else 'refused'}{ending}"
    if shows_prompt:
        print(*(each["content"] for each in played[0].turns[-1].prompt), sep="\n---\n")
    return facts | {
        "legal": f"{sum(legal)} of {len(legal)}",
        "turn limit": spec.definition.max_turns,
        "success": spec.definition.success,
        "scenarios": [each.reset for each in spec.definition.scenarios],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("servers", nargs="+", metavar="NAME=URL")
    parser.add_argument("--prompts", action="store_true", help="Print a prompt of each too.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, _, url in (each.partition("=") for each in arguments.servers):
            print_table([name, url], measure(Home(Path(folder)), url, arguments.prompts).items())


if __name__ == "__main__":
    main()
