"""Ctrl-C and SIGTERM as an orderly cancellation, from a terminal, a scheduler or a notebook."""

import asyncio
import logging
import signal
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


def run_interruptibly(work: Coroutine[Any, Any, T]) -> T:
    """The loop has a thread of its own, since a notebook's thread has a loop already and Ray takes over the signal
    handlers of a main thread. A first interruption lets `work` clean up; a second does not wait."""
    result: Future[T] = Future()
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    task = loop.create_task(work)

    async def main() -> T:
        return await task

    def serve() -> None:
        try:
            with runner:
                value = runner.run(main())
        except BaseException as error:
            result.set_exception(error)
        else:
            result.set_result(value)

    on_main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler) if on_main_thread else None
    try:
        threading.Thread(target=serve, daemon=True).start()
        return result.result()
    except KeyboardInterrupt:
        if not loop.is_closed():
            log.warning("Stopping: storing finished work and releasing the workers.")
            loop.call_soon_threadsafe(task.cancel)
            wait([result])
        raise
    finally:
        if handler is not None:
            signal.signal(signal.SIGTERM, handler)
