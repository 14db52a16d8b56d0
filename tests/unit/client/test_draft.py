from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from rollboard.backend.client.cli import endpoints
from rollboard.backend.envs.registry import TASKS, task_info
from rollboard.backend.schemas.inspector import Preview


@pytest.mark.parametrize(
    ("settings", "model"),
    [
        ([], "HuggingFaceTB/SmolLM2-135M-Instruct"),
        (["preset=gpu"], TASKS["bank"].presets["gpu"]["model"]),
        (["model=ada/own"], "ada/own"),
    ],
)
def test_a_preview_names_the_model_whose_tokens_it_counted(monkeypatch, capsys, settings, model):
    task = task_info(TASKS["bank"])
    client = SimpleNamespace(
        known_tasks=lambda: [task],
        trial=lambda _: SimpleNamespace(episode=SimpleNamespace(error=None), messages=[]),
        count_tokens=lambda *_: Preview(task=task, tokens=48),
    )
    monkeypatch.setattr(endpoints, "connect", lambda: nullcontext(client))
    endpoints.draft("bank", settings=settings, preview=True)
    assert capsys.readouterr().out.strip() == f"48 tokens for {model}"
