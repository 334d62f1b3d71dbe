"""Anthropic's Messages and Message Batches APIs."""

from collections.abc import Mapping
from typing import Any, ClassVar

import anthropic

from familiar.judges.cases import Request
from familiar.judges.judge import Judge
from familiar.judges.providers.base import CUT_OFF, DECLINED, CallError, Provider, Reply


class AnthropicProvider(Provider):
    limit_header = "anthropic-ratelimit-{}-limit"
    problems: ClassVar = {"end_turn": None, "max_tokens": CUT_OFF, "refusal": DECLINED}

    def __init__(self, judge: Judge, key: str) -> None:
        super().__init__(judge, key, anthropic, anthropic.AsyncAnthropic)

    def body(self, request: Request) -> dict[str, Any]:
        judge = self.judge
        output: dict[str, Any] = {"effort": judge.effort} if judge.effort else {}
        if judge.structured_output:
            output["format"] = {"type": "json_schema", "schema": request.schema}
        return {
            "model": judge.model,
            "max_tokens": judge.max_output_tokens,
            "system": request.system,
            "messages": [{"role": "user", "content": request.message}],
            **({"output_config": output} if output else {}),
        }

    async def _create(self, **body: Any) -> Any:
        return await self.client.messages.with_raw_response.create(**body)

    def _fields(self, response: Any) -> tuple[str, str, str, Any, Any]:
        text = "".join(block["text"] for block in response["content"] if block["type"] == "text")
        stop, usage = response["stop_reason"], response.get("usage") or {}
        return text, stop, response.get("model") or "", usage.get("input_tokens"), usage.get("output_tokens")

    async def submit_batch(self, tag: str, requests: Mapping[str, Request]) -> str:
        entries = [{"custom_id": key, "params": self.body(request)} for key, request in requests.items()]
        with self.sorting_errors():
            return str((await self.client.messages.batches.create(requests=entries)).id)

    async def find_batches(self, tag: str, size: int, since: float) -> list[str]:
        """A batch here carries no tag, so any of the right size is a candidate until its results show their keys."""
        found = []
        with self.sorting_errors():
            async for batch in self.client.messages.batches.list(limit=100):
                if batch.created_at.timestamp() < since:
                    break
                counts = batch.request_counts
                if counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired == size:
                    found.append(batch.id)
        return found

    async def batch_results(self, batch: str) -> dict[str, Reply | CallError] | None:
        with self.sorting_errors():
            if (await self.client.messages.batches.retrieve(batch)).processing_status != "ended":
                return None
            entries = await self.client.messages.batches.results(batch)
            return {entry.custom_id: self._outcome(entry.result) async for entry in entries}

    def _outcome(self, result: Any) -> Reply | CallError:
        if result.type == "succeeded":
            return self.read(result.message.to_json(warnings=False))
        if result.type == "errored":
            return self.error(400, result.error.to_json(warnings=False))
        return CallError("rejected", f"its batch was {result.type} first")
