"""Click the quick start in Chromium, and record the manual's animation and pictures from it.

ROLLBOARD_HOME=NEW_FOLDER .venv/bin/python benchmarks/pictures.py docs/images
"""

import io
import sys
import time
from pathlib import Path

from PIL import Image

from rollboard import Client
from rollboard.backend.core.home import Home

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser import open_page, settle
from support.processes import ROLLBOARD, server

_SIZE, _SHOWN_SIZE = (1280, 860), (960, 645)


def record(page, client: Client, folder: Path) -> list[tuple[Image.Image, int]]:
    """Return each frame, with how many milliseconds it is shown."""
    frames = []

    def keep(milliseconds: int, picture: str | None = None) -> None:
        if milliseconds > 1000:
            settle(page)
        page.wait_for_timeout(3000)  # A chart is blank for a moment whenever its data changes.
        content = page.screenshot(path=picture and folder / picture)
        frames.append((Image.open(io.BytesIO(content)).resize(_SHOWN_SIZE, Image.LANCZOS), milliseconds))

    page.goto(client.url)
    page.get_by_role("button", name="Quick start").hover()
    keep(1800)
    page.get_by_role("button", name="Quick start").click()
    page.locator(".rb-phases").wait_for()
    seen = None
    while not (run := client.runs()[0]).is_finished:
        if seen != (seen := (run.progress and run.progress.phase, run.step // 3)):
            keep(450)
        time.sleep(1)
    page.locator(".rb-cards").wait_for()
    keep(3500, "run-page.png")
    page.goto(f"{client.url}/compare?run={run.id}")
    page.locator(".rb-cards").wait_for()
    keep(2500, "compare-page.png")
    episode = next(each for each in client.episodes(run.id) if each.policy == "trained")
    page.goto(f"{client.url}/episode?id={episode.id}")
    page.locator(".rb-policy").wait_for()
    keep(3000)
    return frames


if __name__ == "__main__":
    home, folder = Home.from_environment(), Path(sys.argv[1]).resolve()
    with (
        server(home, [*ROLLBOARD, "serve", "--port", "0", "--no-browser"]) as (_, url),
        Client(url, home.token()) as client,
        open_page(*_SIZE) as page,
    ):
        (first, *others), durations = zip(*record(page, client, folder), strict=True)
    first.save(folder / "quick-start.gif", save_all=True, append_images=others, duration=durations, loop=0)
