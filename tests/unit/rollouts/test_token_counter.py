"""The inspector's cache of token counts."""

from unittest.mock import Mock

import pytest
from support.processes import wait_until

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.rollouts.inspector.model_worker import TokenCounter


def test_a_count_is_kept_and_a_failure_only_for_a_while(monkeypatch):
    worker = Mock(ask=Mock(side_effect=[RollboardError("The Hub is down."), 7]))
    counter = TokenCounter(worker)

    def count():
        return wait_until(lambda: counter.count("model", [], {}))

    for _ in range(2):
        with pytest.raises(RollboardError, match="down"):
            count()
    monkeypatch.setattr("rollboard.backend.rollouts.inspector.model_worker._RETRY_SECONDS", 0)
    assert (count(), count(), worker.ask.call_count) == (7, 7, 2)
    counter.close()
