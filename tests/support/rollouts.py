"""Rollout runners and simple policies for playing on a URL as a job does, within the test's process."""

import json

from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.envs.url.drafting import draft_definition
from rollboard.backend.rollouts.preflight.checks import run_preflight
from rollboard.backend.rollouts.runner import EnvRolloutRunner
from rollboard.backend.rollouts.sessions.access import build_pool
from rollboard.backend.rollouts.sessions.outages import OutageWatch
from rollboard.backend.server.admission.resolve import resolve_spec


def preflight(home, url, definition=None, **settings):
    return run_preflight(resolve_spec({"task": url, "definition": definition, **settings}), home)


def make_runner(home, url, definition=None, watch=None, **settings):
    """Run the preflight on `url`, and return a rollout runner for the task drafted from it."""
    spec = resolve_spec({"task": url, "definition": definition, **settings})
    report = run_preflight(spec, home)
    assert report.ok, report.findings
    task = resolve_task(draft_definition(spec, report.description), report.description, report.rewards)
    return EnvRolloutRunner(task, build_pool(spec, home, report, watch or OutageWatch()))


def finding_codes(report):
    """Return the codes of the findings that cast doubt on a result: all but the notes."""
    return {finding.code for finding in report.findings if finding.severity != "note"}


def action_policy(*actions):
    """Return a policy that plays these actions in turn, and then repeats the last."""
    return FunctionPolicy(lambda request: json.dumps(actions[min(request.turn, len(actions) - 1)]))


class BatchedPolicy:
    """Wraps a policy to be asked about all episodes at once, as a model is, and records the batch sizes."""

    gains_from_batches = True

    def __init__(self, policy):
        self.policy, self.sizes = policy, []

    def reply(self, requests):
        self.sizes.append(len(requests))
        return self.policy.reply(requests)
