"""A run that loses many trials to one cause says so while it runs."""

import asyncio

from refusal_ray.schema import TrialRow
from refusal_ray.sweep.losses import Losses
from tests.stats.builders import rows
from tests.support.server import reply


def test_the_cause_is_named_before_the_run_ends(cli, sweep, server, no_report, caplog):
    async def respond(body):
        """The last trials wait for the warning."""
        is_late = len(server.model_requests) > 20
        while is_late and "sweep.max_tokens" not in caplog.text:
            await asyncio.sleep(0.05)
        return reply("<think>Hm", "length")

    server.on_model = respond
    assert cli("run", *sweep, expect=3).err.count("sweep.max_tokens") == 1


def test_a_few_losses_are_no_news(cli, sweep, server, no_report):
    replies = iter([""] * 2)
    server.on_model = lambda body: next(replies, None)
    assert "Trials are unknown" not in cli("run", *sweep).err


def test_truncated_responses_are_told_of_while_they_wait_for_their_wave_to_end(caplog):
    losses = Losses(0.05)
    for row in rows([100] * 5, category=None, seed=0, finish_reason="length"):
        assert not caplog.text
        losses.count_waiting(TrialRow(**row))
    assert "sweep.max_tokens" in caplog.text
