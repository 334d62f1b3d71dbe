"""How fast one endpoint is called: requests and tokens a minute, and how many calls are under way."""

import asyncio
import math
from collections.abc import Mapping

HEADROOM = 0.98
"""Requests do not arrive as evenly as they leave, and the server counts arrivals."""
CATCH_UP_SECONDS = 0.1
"""How much of an unused allowance is kept, so that a late timer costs no throughput and a pause earns no burst."""
FIRST_WINDOW = 8
FIRST_BACKOFF_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 30.0


def now() -> float:
    return asyncio.get_running_loop().time()


def backoff_seconds(failures: int) -> float:
    return min(LONGEST_BACKOFF_SECONDS, FIRST_BACKOFF_SECONDS * 2.0 ** (min(failures, 16) - 1))


class Signal:
    """Wakes whoever is waiting, to look at the state again."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def send(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self) -> None:
        await self._event.wait()


class Pacer:
    """Spreads a per-minute allowance evenly. A token bucket would let twice the limit through in its first minute."""

    def __init__(self) -> None:
        self.configured = math.inf
        self.stated = math.inf
        """The server's own figure, which applies where the study gives none."""
        self.free_at = -math.inf

    def charge(self, amount: float) -> None:
        per_minute = self.configured if math.isfinite(self.configured) else self.stated
        self.free_at = max(self.free_at, now() - CATCH_UP_SECONDS) + amount * 60 / (per_minute * HEADROOM)


class Throttle:
    """Shared by every judge at one endpoint.

    The window of concurrent calls works like TCP's: it doubles each round trip until the server first objects, and
    from then on grows by one a round trip and halves at each objection.
    """

    def __init__(self) -> None:
        self.window = float(FIRST_WINDOW)
        self.under_way = 0
        self._pacers = {"requests": Pacer(), "tokens": Pacer()}
        self._paused_until = -math.inf
        self._shrunk_at = -math.inf
        self._objections = 0
        self._queue = asyncio.Lock()
        self._freed = Signal()

    def limit(self, **per_minute: float | None) -> None:
        for unit, most in per_minute.items():
            self._pacers[unit].configured = min(self._pacers[unit].configured, most or math.inf)

    async def enter(self, tokens: int) -> float:
        """Wait for a call's turn, first come first served, and return the time. `leave` must follow."""
        async with self._queue:
            while True:
                wait = max(self._paused_until, *(pacer.free_at for pacer in self._pacers.values())) - now()
                if wait > 0:
                    await asyncio.sleep(min(wait, CATCH_UP_SECONDS))  # a reply may give tokens back meanwhile
                elif self.under_way >= int(self.window):
                    await self._freed.wait()
                else:
                    break
            self._pacers["requests"].charge(1)
            self._pacers["tokens"].charge(tokens)
            self.under_way += 1
            return now()

    def leave(self) -> None:
        self.under_way -= 1
        self._freed.send()

    def replied(self, *, extra_tokens: int, stated: Mapping[str, float], promptly: bool) -> None:
        """`extra_tokens` corrects the estimate given to `enter`. A server that queues calls shows it by its delay."""
        self._objections = 0
        for unit, most in stated.items():
            self._pacers[unit].stated = min(self._pacers[unit].stated, most)
        self._pacers["tokens"].charge(extra_tokens)
        if promptly and 2 * self.under_way >= self.window:
            self.window += 1 / self.window if math.isfinite(self._shrunk_at) else 1

    def objected(self, sent_at: float) -> float:
        """Halve the window, once for all the calls that were under way together. Returns a fitting pause."""
        if sent_at >= self._shrunk_at:
            self._shrunk_at = now()
            self._objections += 1
            self.window = max(1.0, self.window / 2)
        return backoff_seconds(self._objections)

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, now() + seconds)
