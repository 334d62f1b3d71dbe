"""Judging through a provider's batch API, in such a way that no batch is bought twice.

A batch's intent is written to the run folder before it is submitted, and removed once its results are stored. An
intent that names no batch may or may not have gone through, and the provider's list of batches decides.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass

from familiar.harness.items import Item, Outcomes
from familiar.harness.store import Store
from familiar.judges.cost import Budget, Usage, most_usage
from familiar.judges.judge import Judge, read_key
from familiar.judges.limits import Signal
from familiar.judges.progress import Progress, stop_message, uninterrupted, usage_of
from familiar.judges.providers import CallError, Provider, Reply, connect

log = logging.getLogger(__name__)

MOST_REQUESTS = 10_000
MOST_BYTES = 30_000_000
"""Of text. Both stay well within either provider's limits, however JSON escapes it."""
CLOCK_SKEW_SECONDS = 3600


@dataclass
class Intent:
    tag: str
    created: float
    size: int
    keys: dict[str, int]
    """The items whose results are not stored yet, each with the most input tokens that it can take."""
    batch: str | None = None
    """The provider's id, once it has confirmed the batch."""


def intents_folder(judge: Judge) -> str:
    return f"batches/{judge.content_key[:16]}"


class BatchLane:
    def __init__(self, judge: Judge, outcomes: Outcomes, store: Store) -> None:
        self._judge = judge
        self._outcomes = outcomes
        self._store = store
        self._wanted: dict[str, Item] = {}
        self._arrived = Signal()
        self._intents: list[Intent] = []
        self._results: dict[str, dict[str, Reply | CallError]] = {}
        """Of ended batches, by tag. After a restart, results can be in hand before their items are asked for."""

    def submit(self, items: Sequence[Item]) -> None:
        self._wanted.update((item.key, item) for item in items)
        self._arrived.send()

    async def run(self) -> None:
        provider = await asyncio.to_thread(connect, self._judge, read_key(self._judge))
        try:
            reason = await self._work(provider)
        finally:
            await provider.close()
        while True:
            self._outcomes.halted(list(self._wanted.values()), stop_message(self._judge, reason))
            self._wanted.clear()
            await self._arrived.wait()

    async def _work(self, provider: Provider) -> str:
        """Returns only to stop, with the reason."""
        budget = await asyncio.to_thread(Budget, self._judge, self._store)
        self._intents = await asyncio.to_thread(self._load)
        errors, pause = 0, 0.0
        while True:
            while not self._wanted:
                await self._arrived.wait()
            await asyncio.sleep(pause)  # meanwhile, more answers arrive for the next batch
            pause = self._judge.batch_poll_seconds
            try:
                for intent in list(self._intents):
                    if not self._wanted.keys().isdisjoint(intent.keys):
                        await self._collect(provider, intent, budget)
                while await self._buy(provider, budget):
                    pass
                errors = 0
            except CallError as error:
                errors += 1
                if error.kind == "fatal":
                    return error.message
                if error.kind == "rejected" or errors >= self._judge.attempts:
                    return f"{error.message}. Check the batch's state with the provider"
                pause = max(pause, min(error.retry_after or 0, self._judge.max_wait_seconds))
                log.warning("%s: %s; trying again in %g s.", self._judge.name, error.message, pause)

    async def _buy(self, provider: Provider, budget: Budget) -> bool:
        """Submit one batch of the items that no intent covers, as far as the caps allow. False if there is none."""
        covered = {key: tokens for intent in self._intents for key, tokens in intent.keys.items()}
        budget.held = Usage(len(covered), sum(covered.values()), len(covered) * self._judge.max_output_tokens)
        chosen: dict[str, int] = {}
        size, objection = 0, None
        for key, item in self._wanted.items():
            if key not in covered:
                most = most_usage(self._judge, item.work)
                if (objection := budget.objection(most)) or len(chosen) == MOST_REQUESTS or size > MOST_BYTES:
                    break
                budget.hold(most)
                chosen[key], size = most.input_tokens, size + most.input_tokens
        if not chosen:
            if objection and self._wanted.keys().isdisjoint(covered):
                raise CallError("fatal", objection)
            return False
        intent = Intent(uuid.uuid4().hex, time.time(), len(chosen), chosen)
        self._intents.append(intent)
        await self._save(intent)
        try:
            intent.batch = await provider.submit_batch(intent.tag, {key: self._wanted[key].work for key in chosen})
        except CallError as error:
            if error.status and error.status < 500 and error.kind != "transient":  # it was certainly not accepted
                await self._forget(intent, list(chosen))
            raise
        await self._save(intent)
        log.warning(
            "%s: batch %s holds %d requests and may take 24 hours. It is safe to interrupt; the next run picks it up.",
            self._judge.name,
            intent.batch,
            intent.size,
        )
        return True

    async def _collect(self, provider: Provider, intent: Intent, budget: Budget) -> None:
        if intent.tag not in self._results:
            try:
                found = await self._fetch(provider, intent)
            except CallError as error:
                if error.kind == "rejected" and error.status is None:  # the batch failed as a whole, and is not billed
                    await self._forget(intent, list(intent.keys))
                elif error.status == 404:
                    raise CallError(
                        "fatal",
                        f"the provider does not know batch {intent.batch}. Use the account that submitted it or, to "
                        f"buy it again, delete {self._store.folder}/{self._file(intent)}",
                    ) from None
                raise
            if found is None:
                return
            self._results[intent.tag] = found
        await uninterrupted(self._store_results(intent, budget))

    async def _store_results(self, intent: Intent, budget: Budget) -> None:
        results = self._results[intent.tag]
        progress, fatal = Progress(), None
        keys = [key for key in intent.keys if key in self._wanted]
        for key in keys:
            item, result = self._wanted[key], results.get(key)
            if isinstance(result, Reply):
                budget.charge(usage_of(item, result), batch=True)
                progress.settle(item, result, batch=True)
            elif result and result.kind == "fatal":
                fatal = result
            elif result or intent.batch:
                progress.fail(item, result.message if result else "its batch ended without a result for it")
        for key in progress.keys:
            del self._wanted[key]
        await progress.report(self._outcomes, self._store)
        await self._forget(intent, {*keys, *(intent.keys.keys() - results.keys())})
        if fatal:
            raise fatal

    async def _fetch(self, provider: Provider, intent: Intent) -> dict[str, Reply | CallError] | None:
        """The results for an intent's keys; None while there may be more to come.

        A key is a hash of the whole request, so a result that carries it is right, whichever batch it comes from.
        """
        if intent.batch:
            return await provider.batch_results(intent.batch)
        listed = await provider.find_batches(intent.tag, intent.size, intent.created - CLOCK_SKEW_SECONDS)
        results: dict[str, Reply | CallError] = {}
        for batch in listed:
            if all(batch != other.batch for other in self._intents):
                if (ended := await provider.batch_results(batch)) is None:
                    return None
                results = {key: ended[key] for key in intent.keys if key in ended} | results
        # A batch that was accepted a moment ago may not be listed yet.
        too_early = abs(time.time() - intent.created) < 2 * self._judge.batch_poll_seconds
        return None if too_early and not results else results

    def _file(self, intent: Intent) -> str:
        return f"{intents_folder(self._judge)}/{intent.tag}.json"

    def _load(self) -> list[Intent]:
        folder, name, stored = self._store.folder, intents_folder(self._judge), self._store.index(self._judge.table)
        intents = [Intent(**folder.read_json(f"{name}/{file}")) for file in folder.sizes(name)]
        for intent in intents:
            intent.keys = {key: tokens for key, tokens in intent.keys.items() if key not in stored}
            if not intent.keys:
                folder.delete(self._file(intent))
        return [intent for intent in intents if intent.keys]

    async def _save(self, intent: Intent) -> None:
        await asyncio.to_thread(self._store.folder.write_json, self._file(intent), asdict(intent))

    async def _forget(self, intent: Intent, keys: Collection[str]) -> None:
        for key in keys:
            del intent.keys[key]
        if intent.keys:
            await self._save(intent)
        else:
            self._intents.remove(intent)
            self._results.pop(intent.tag, None)
            await asyncio.to_thread(self._store.folder.delete, self._file(intent))
