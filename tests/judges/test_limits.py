"""The throttle on a simulated clock, so that minutes of pacing take no time, whatever the machine's load."""

import asyncio

import numpy as np
import pytest

from familiar.judges.limits import Throttle, now


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer instead of waiting for it, a little late, as a real one is."""

    def __init__(self):
        super().__init__()
        self.clock = 0.0
        self._selector.select = self.skip

    def time(self):
        return self.clock

    def skip(self, timeout):
        assert timeout is not None, "deadlock"
        self.clock += timeout and timeout + 0.003
        return []


def simulate(calls, *, latency=1.0, slots=None, used=100, estimate=100, timely=True, **limits):
    """When each accepted call left, the time they all took, how many were rejected, and the most under way."""
    throttle, sent, rejected, loads = Throttle(), [], [], []

    async def call():
        while True:
            sent_at = await throttle.enter(estimate)
            loads.append(throttle.under_way)
            if not slots or throttle.under_way <= slots:
                break
            rejected.append(throttle.objected(sent_at))
            throttle.leave()
        sent.append(sent_at)
        await asyncio.sleep(latency)
        throttle.replied(extra_tokens=used - estimate, stated={}, promptly=timely)
        throttle.leave()

    async def main():
        throttle.limit(**limits)
        await asyncio.gather(*(call() for _ in range(calls)))
        return now()

    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        seconds = runner.run(main())
    return np.array(sent), seconds, len(rejected), max(loads)


def most_in_a_minute(sent):
    return (np.searchsorted(sent, sent + 60, side="right") - np.arange(len(sent))).max()


@pytest.mark.parametrize(("calls", "per_minute"), [(4800, 3000), (200, 50), (30, 1)])
def test_nine_tenths_of_the_permitted_rate_and_never_more(calls, per_minute):
    sent, seconds, _, _ = simulate(calls, requests=per_minute)
    assert most_in_a_minute(sent) <= per_minute
    assert calls / seconds * 60 >= 0.9 * per_minute


@pytest.mark.parametrize("estimate", [400, 500, 700])
def test_tokens_are_paced_by_what_was_used(estimate):
    sent, seconds, _, _ = simulate(600, used=500, estimate=estimate, tokens=100_000)
    assert most_in_a_minute(sent) * 500 <= 100_000
    assert 600 * 500 / seconds * 60 >= 0.9 * 100_000


def test_concurrency_finds_what_the_server_can_take():
    _, seconds, rejected, _ = simulate(3000, slots=40)
    assert rejected < 30
    assert 3000 / seconds > 0.6 * 40


def test_concurrency_stops_growing_when_replies_are_slow():
    assert simulate(200, timely=False)[3] == 8 < simulate(200)[3]
