"""A tool server reports its own failures inside an observation."""

from contextlib import closing

import pytest
from support.servers import observation, scripted_server

from rollboard.backend.envs.environment import ConnectionTrouble
from rollboard.backend.envs.openenv.client import Endpoint, OpenEnvSession


def call_that_fails(kind):
    fields = {"tool_name": "search", "result": None, "error": {"error_type": kind, "message": "No luck."}}
    with (
        scripted_server(lambda *_: observation(fields, 0.0, True)) as url,
        closing(OpenEnvSession(Endpoint(url))) as session,
    ):
        return session.step({"type": "call_tool", "tool_name": "search"})


def test_a_tool_that_the_server_could_not_reach_earns_no_reward():
    with pytest.raises(ConnectionTrouble, match=r"search.*No luck"):
        call_that_fails("transport_error")


@pytest.mark.parametrize("kind", ["execution_error", "invalid_args", "tool_not_found", "timeout"])
def test_an_error_that_the_call_may_have_caused_is_an_observation(kind):
    assert call_that_fails(kind).observation["error"]["error_type"] == kind
