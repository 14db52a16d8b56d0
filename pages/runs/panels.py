"""Which charts a run's page shows, with their titles and help."""

from dataclasses import dataclass, replace
from typing import Any

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.schemas.curves import EMPTY_CURVE
from rollboard.backend.schemas.runs import Run
from rollboard.pages.data.connection import client
from rollboard.pages.data.curves import load_curves

_MAX_EXTERNAL_PANELS = 9
_SELDOM_READ = ("clip_ratio/", "completions/", "rewards/", "epoch", "num_", "eval_", "reward_std")


@dataclass(frozen=True)
class Panel:
    """One chart in the grid: the metrics that it draws, and the text around it."""

    title: str
    help: str
    lines: dict[str, str]  # Legend label to metric name.
    is_share: bool = False
    why_empty: str | None = None
    note: str | None = None  # Plain text under the chart.
    marks_best: bool = False

    @property
    def has_own_steps(self) -> bool:
        """Whether its x axis counts the warm start's steps instead of the run's."""
        return "warm_start/loss" in self.lines.values()


LATENCY = "environment/latency_"
_ADDED_GROUPS = {"refills": "groups/refills", "expert joined": "groups/expert_joined"}
_STEP_PARTS = {part: f"time/{part}" for part in ("sampling", "environment", "grading", "learning", "waiting")}
_MASKED = "sampling/frac_modified_importance_sampling_ratio"
_WARM_START_PANEL = Panel(
    "Warm-start loss", "The supervised loss, over the warm start's own steps.", {"loss": "warm_start/loss"}
)
_SERVER_PANELS = [
    Panel(
        "Server latency, ms",
        "From sending a reset or a step to its answer.",
        {"median": f"{LATENCY}median", "slowest": f"{LATENCY}max"},
    ),
    Panel(
        "Server errors",
        "Failed requests are tried again by replay. Episodes that still fail are unscored: they have no "
        "reward.",
        {"failed requests": "environment/errors", "unscored episodes": "episodes/unscored"},
    ),
]


def build_panels(run: Run) -> list[Panel]:
    """Return the panels that suit the run, in the order in which they are drawn."""
    if run.kind == "eval":
        curves = [name for name in run.metric_names if name.startswith("held_out/")]
        lines = {name.removeprefix("held_out/").removesuffix("/reward"): name for name in curves}
        return [Panel("Reward", "The mean over each batch's scored episodes.", lines), *_SERVER_PANELS]
    if (spec := run.own_spec) is None:
        return _external_panels(run)
    if not spec.runs_grpo:
        return [_WARM_START_PANEL]
    reward, *others = _training_panels(run, spec)
    return [reward, *_SERVER_PANELS, *others] if spec.server else [reward, *others]


def _external_panels(run: Run) -> list[Panel]:
    """Return the panels for another trainer's run. A metric that it does not log is never drawn as 0."""
    why = {
        "Total reward": "No reward is logged under a known name.",
        "KL": "KL is not logged. TRL computes it only when beta is above 0.",
    }
    changes: dict[str, dict[str, Any]] = {
        "Total reward": {"help": "The mean reward, as the trainer logged it."},
        "Each reward": {"help": "Each reward function's mean, before any weight."},
        "Loss": {"lines": {"training": "loss", "validation": "eval_loss"}},
    }
    if "reward" not in run.metric_names:
        changes["Loss"]["help"] = "The loss, as the trainer logged it."
    panels = [replace(each, **changes.get(each.title, {})) for each in _standard_panels(run)]
    panels.append(
        Panel(
            "Cut off",
            "The share of replies that reached their token limit.",
            {"cut off": "completions/clipped_ratio"},
            is_share=True,
        )
    )
    logged = [each for each in panels if set(each.lines.values()) & set(run.metric_names)]
    drawn = {name for each in logged for name in each.lines.values()}
    others = [name for name in run.metric_names if name not in drawn and not name.startswith(_SELDOM_READ)]
    logged += [
        Panel(name, "As the trainer logged it.", {name: name})
        for name in others[: max(0, _MAX_EXTERNAL_PANELS - len(logged))]
    ]
    lacking = [
        replace(each, why_empty=why[each.title] if run.metric_names else None)
        for each in panels
        if each.title in why and each not in logged
    ]
    return logged + lacking


def _training_panels(run: Run, spec: RunSpec) -> list[Panel]:
    """Return the panels for a run that Rollboard trained, with the total reward first."""
    start = f"{run.model} after the warm start" if spec.warm_start.source != "none" else run.model
    has_no_success = spec.definition is not None and not spec.definition.success
    one_move = "Training scores one move; the checks score whole episodes." * spec.uses_stored_states
    has_help, by_state = (
        spec.rollouts.exploration or spec.rollouts.expert_joins,
        spec.rollouts.credit == "state",
    )
    own_only = "Training counts only the episodes that the model played alone." if has_help else ""
    notes = {
        "Total reward": " ".join(filter(None, [one_move, own_only])),
        "Success": own_only,
        "Tied groups": "With credit by state, single turns of a tied group can still teach." * by_state,
        "Loss": "With credit by state it follows how many turns got a weight." * by_state,
        "KL": f"Against {run.provenance.get('kl_reference_model', start)}",
    }
    why = {
        "Success": "The task defines no success." if has_no_success else "",
        "KL": "KL is not computed, because grpo.beta is 0." if spec.grpo.beta == 0 else "",
    }
    panels = [
        replace(each, note=notes.get(each.title), why_empty=why.get(each.title))
        for each in _standard_panels(run)
    ]
    columns = {
        name.removeprefix("columns/"): name for name in run.metric_names if name.startswith("columns/")
    }
    counts = load_curves(client(), run, columns.values()).curves
    if any((counts.get(name, EMPTY_CURVE).values != 1).any() for name in columns.values()):
        panels.append(
            Panel("Counts", "The mean over a step's scored episodes. No part of the reward.", columns)
        )
    if added := {label: name for label, name in _ADDED_GROUPS.items() if name in run.metric_names}:
        about = "Groups played in place of tied ones, and groups that the expert's episode joined."
        panels.append(Panel("Refills and the expert", about, added))
    if times := {label: name for label, name in _STEP_PARTS.items() if name in run.metric_names}:
        about = "Where a step's time goes. Environment is the wait for it that sampling did not hide."
        beside = "Samplers play beside the learner, so a step takes its learning and its waiting."
        panels.append(Panel("Step time, s", about, times, note=beside if spec.rollouts.ahead else None))
    if spec.rollouts.ahead:
        about = "How many steps older than the learner's were the weights that played each batch."
        panels.append(Panel("Staleness", about, {"steps": "staleness"}))
    if _MASKED in run.metric_names:
        about = "The share of tokens that the sampler and the learner disagreed on too much to train on."
        panels.append(Panel("Masked tokens", about, {"masked": _MASKED}, is_share=True))
    if spec.warm_start.source != "none":
        panels.append(_WARM_START_PANEL)
    return panels


def _standard_panels(run: Run) -> list[Panel]:
    parts = [name for name in run.metric_names if name.startswith("rewards/") and name.endswith("/mean")]
    return [
        Panel(
            "Total reward",
            "The mean over scored episodes. Training samples its replies; validation takes the likeliest.",
            {"training": "reward", "validation": "eval_reward", "held out": "held_out_reward"},
            marks_best=True,
        ),
        Panel(
            "Success",
            "The share of scored episodes that reached the task's goal, whatever their reward.",
            {
                "training": "success_rate",
                "validation": "eval_success_rate",
                "held out": "held_out_success_rate",
            },
            marks_best=True,
            is_share=True,
        ),
        Panel(
            "Each reward",
            "The parts that add up to the total.",
            {name.removeprefix("rewards/").removesuffix("/mean"): name for name in parts},
        ),
        Panel("KL", "How far the policy has moved from its reference, per token.", {"KL": "kl"}),
        Panel("Loss", "It stays near 0 in GRPO, and does not show progress.", {"loss": "loss"}),
        Panel(
            "Entropy",
            "How unsure the policy is, per token. At 0 it no longer explores.",
            {"entropy": "entropy"},
        ),
        Panel("Reply length", "The mean number of tokens in a reply.", {"tokens": "completions/mean_length"}),
        Panel(
            "Tied groups",
            "The share of groups whose replies all earned the same. They teach nothing, "
            "which is fine once they are all right.",
            {"tied": "frac_reward_zero_std"},
            is_share=True,
        ),
    ]
