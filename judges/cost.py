"""What judging costs: estimates beforehand, and caps while it runs."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from familiar.harness.items import Item
from familiar.harness.store import Store
from familiar.judges.cases import Case, Request
from familiar.judges.judge import Judge
from familiar.judges.rubric import Rubrics

BYTES_PER_TOKEN = 3
"""Providers' tokenizers are not all public. English runs at about four bytes a token, most other languages at fewer."""
BATCH_DISCOUNT = 0.5
REPLY_TOKENS = 16
"""A verdict, without reasoning."""
_CALLS_PER_ANSWER = {"clustering": 1 / 5, "audit": 1 / 100}
"""Under the default settings."""


@dataclass(frozen=True)
class Usage:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls, self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens
        )

    def __mul__(self, times: int) -> "Usage":
        return Usage(self.calls * times, self.input_tokens * times, self.output_tokens * times)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def dollars(judge: Judge, usage: Usage, *, batch: bool) -> float:
    """Zero where the study gives no price."""
    if judge.price is None:
        return 0.0
    full = (usage.input_tokens * judge.price.input + usage.output_tokens * judge.price.output) / 1e6
    return full * BATCH_DISCOUNT if batch else full


def likely_usage(request: Request) -> Usage:
    text = request.system + request.message + json.dumps(request.schema)
    return Usage(1, -(-len(text.encode()) // BYTES_PER_TOKEN), REPLY_TOKENS)


def most_usage(judge: Judge, request: Request) -> Usage:
    """A token is at least a byte, and no reply outruns `max_output_tokens`."""
    return Usage(1, likely_usage(request).input_tokens * BYTES_PER_TOKEN, judge.max_output_tokens)


class Cost(NamedTuple):
    judge: str
    calls: int
    input_tokens: int
    output_tokens: int
    """Without reasoning, whose length cannot be known beforehand."""
    dollars: float | None
    """None where the study gives no price."""


def estimate_cost(
    items: Iterable[Item],
    judges: Sequence[Judge] = (),
    further_calls: int = 0,
    answer_tokens: int = 64,
    rubrics: Rubrics | None = None,
) -> list[Cost]:
    """The calls, tokens and price of judge items, by judge. Offline judges make no calls and are left out.

    `further_calls`, about answers that do not exist yet, are divided among `judges` by their shares and tasks. Each
    is taken as grading an answer of `answer_tokens`.
    """
    totals: dict[Judge, Usage] = {}
    for item in items:
        if item.calls_judge:
            totals[item.owner] = totals.get(item.owner, Usage()) + likely_usage(item.work)
    typical = Case("answers", "?" * 60, ("?" * answer_tokens * BYTES_PER_TOKEN,), subject="?" * 20)
    each = likely_usage(Request(typical, (rubrics or Rubrics()).answers))
    weights = {
        judge: judge.share * judge.grades_answers + sum(_CALLS_PER_ANSWER.get(task, 0) for task in judge.tasks or ())
        for judge in judges
    }
    for judge, weight in weights.items():
        if further_calls > 0 and weight and not judge.offline:
            calls = math.ceil(further_calls * weight / sum(weights.values()))
            totals[judge] = totals.get(judge, Usage()) + each * calls
    return [
        Cost(
            judge.name,
            usage.calls,
            usage.input_tokens,
            usage.output_tokens,
            dollars(judge, usage, batch=judge.batch) if judge.price else None,
        )
        for judge, usage in totals.items()
    ]


def waste_table(judge: Judge) -> str:
    """Where calls that may have been billed, and gave no verdict, are recorded."""
    return f"judge_waste/{judge.content_key[:16]}"


class Budget:
    """A judge's caps. Each call sets aside the most that it can cost, so calls under way cannot overrun them."""

    def __init__(self, judge: Judge, store: Store) -> None:
        self.judge = judge
        self.calls = 0
        self.spend = 0.0
        self.held = Usage()
        if judge.max_calls is None and judge.max_spend is None:
            return
        for table in (judge.table, waste_table(judge)):
            past = store.records(table, list(store.index(table))).frame("input_tokens", "output_tokens", "batch")
            for input_tokens, output_tokens, batch in past.itertuples(index=False):
                self.charge(Usage(1, input_tokens, output_tokens), batch=batch)

    def charge(self, usage: Usage, *, batch: bool) -> None:
        self.calls += usage.calls
        self.spend += dollars(self.judge, usage, batch=batch)

    def hold(self, usage: Usage) -> None:
        self.held += usage

    def release(self, usage: Usage) -> None:
        self.held += usage * -1

    def objection(self, usage: Usage) -> str | None:
        """The cap that `usage` could overrun, in words."""
        judge, pending = self.judge, self.held + usage
        if judge.max_calls is not None and self.calls + pending.calls > judge.max_calls:
            return f"it has made {self.calls:,} calls for this folder, of {judge.max_calls:,}. Raise `max_calls`"
        if judge.max_spend is not None and self.spend + dollars(judge, pending, batch=judge.batch) > judge.max_spend:
            return (
                f"it has cost ${self.spend:,.2f} for this folder, and another call could pass its cap of "
                f"${judge.max_spend:,.2f}. Raise `max_spend`"
            )
        return None
