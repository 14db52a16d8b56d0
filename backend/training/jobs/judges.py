"""Loading a spec's judge: a server, or a model in this process."""

from rollboard.backend.config.spec import RunSpec, SamplingSettings
from rollboard.backend.core.policy import Policy
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.judging.judge import Judge
from rollboard.backend.rollouts.judging.reward import MAX_RANKED, with_judge
from rollboard.backend.rollouts.policies.server import ServerPolicy, is_server
from rollboard.backend.rollouts.sessions.access import judge_key

_MOST_TOKENS = 32768


def build_judge(spec: RunSpec, may_use_gpu: bool = False) -> Judge:
    """Return the spec's judge, whose model loads at its first call. It answers greedily."""
    reference, each = spec.judge.model or "", spec.judge.max_reply_tokens
    sampling = SamplingSettings(max_reply_tokens=min(_MOST_TOKENS, each * MAX_RANKED))

    def load() -> Policy:
        if is_server(reference):
            seconds = spec.code_timeout_seconds
            return ServerPolicy(reference, judge_key(spec), sampling, seconds)
        from rollboard.backend.training.jobs.models import judge_policy

        return judge_policy(reference, sampling, spec.compute.device if may_use_gpu else "cpu")

    return Judge(spec.judge, load)


def add_judge(task: Task, spec: RunSpec, may_use_gpu: bool = False) -> Task:
    """Return the task with the spec's judge among its rewards, if it has one."""
    if not spec.judge.is_on:
        return task
    return with_judge(task, build_judge(spec, may_use_gpu), shows_reference=spec.dataset.grader == "judge")
