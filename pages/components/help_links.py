"""Links from the pages to the parts of the manual that explain them."""

from html import escape

# By a page's key in `main`.
PAGES = {
    "runs": "tutorials/first-run.md",
    "launch": "guides/settings.md",
    "queue": "guides/queue.md",
    "sweep": "guides/queue.md#sweep-settings-and-seeds",
    "endpoint": "guides/servers.md",
    "compare": "guides/compare.md",
    "curves": "guides/compare.md#compare-runs",
    "playground": "guides/use.md#chat-with-it",
    "tokens": "guides/episodes.md#see-what-training-changed",
    "import": "guides/import.md",
    "groups": "guides/episodes.md#read-a-steps-groups",
    "beside": "guides/episodes.md#fork-an-episode",
    "run": "guides/compare.md#read-the-verdict",
    "episode": "guides/episodes.md#replay-an-episode",
}
# Alerts that have a section of their own. The rest are the preflight's findings.
ALERTS = (
    *("invalid_actions", "cut_off", "no_reward", "tied_groups", "entropy_collapse", "kl_spike"),
    *("non_finite", "reward_without_success", "scenario_never_succeeds", "unscored", "weights_unchanged"),
    *("overlap", "unlike_training", "damaged_events"),
)


def alert_target(code: str) -> str:
    return f"guides/not-learning.md#{code}" if code in ALERTS else "reference/servers.md#preflight-findings"


def render_help(target: str, label: str, style: str = "") -> str:
    """Return a link as HTML. It opens a new tab, so that the page keeps its place."""
    return f'<a class="{style}" href="/manual/{escape(target)}" target="_blank">{escape(label)}</a>'
