"""OpenAI's Chat Completions and Batch APIs. Most local servers speak the first."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

import openai

from familiar.judges.cases import Request
from familiar.judges.judge import Judge
from familiar.judges.providers.base import CUT_OFF, DECLINED, CallError, Provider, Reply

_ENDPOINT = "/v1/chat/completions"


class OpenAIProvider(Provider):
    limit_header = "x-ratelimit-limit-{}"
    problems: ClassVar = {"stop": None, "length": CUT_OFF, "content_filter": DECLINED}

    def __init__(self, judge: Judge, key: str) -> None:
        super().__init__(judge, key, openai, openai.AsyncOpenAI)

    def body(self, request: Request) -> dict[str, Any]:
        judge = self.judge
        schema = {"type": "json_schema", "json_schema": {"name": "grade", "schema": request.schema, "strict": True}}
        optional = {
            "response_format": schema if judge.structured_output else None,
            "reasoning_effort": judge.effort,
            "temperature": judge.temperature,
        }
        return {
            "model": judge.model,
            "max_completion_tokens": judge.max_output_tokens,
            "messages": [{"role": "system", "content": request.system}, {"role": "user", "content": request.message}],
            **{name: value for name, value in optional.items() if value is not None},
        }

    async def _create(self, **body: Any) -> Any:
        return await self.client.chat.completions.with_raw_response.create(**body)

    def _fields(self, response: Any) -> tuple[str, str, str, Any, Any]:
        choice, usage = response["choices"][0], response.get("usage") or {}
        refusal = choice["message"].get("refusal")
        stop = "content_filter" if refusal else choice["finish_reason"]
        text = refusal or choice["message"].get("content") or ""
        return text, stop, response.get("model") or "", usage.get("prompt_tokens"), usage.get("completion_tokens")

    async def submit_batch(self, tag: str, requests: Mapping[str, Request]) -> str:
        lines = (
            json.dumps({"custom_id": key, "method": "POST", "url": _ENDPOINT, "body": self.body(request)}) + "\n"
            for key, request in requests.items()
        )
        with self.sorting_errors():
            file = await self.client.files.create(file=(f"{tag}.jsonl", "".join(lines).encode()), purpose="batch")
            batch = await self.client.batches.create(
                input_file_id=file.id, endpoint=_ENDPOINT, completion_window="24h", metadata={"familiar": tag}
            )
        return str(batch.id)

    async def find_batches(self, tag: str, size: int, since: float) -> list[str]:
        with self.sorting_errors():
            async for batch in self.client.batches.list(limit=100):
                if (batch.metadata or {}).get("familiar") == tag:
                    return [batch.id]
                if batch.created_at < since:
                    break
        return []

    async def batch_results(self, batch: str) -> dict[str, Reply | CallError] | None:
        with self.sorting_errors():
            state = await self.client.batches.retrieve(batch)
            if state.status == "failed":
                errors = state.errors.to_json(indent=None, warnings=False) if state.errors else "no reason given"
                raise CallError("rejected", f"the provider turned down batch {batch}: {self.clean(errors)[:300]}")
            if state.status not in ("completed", "expired", "cancelled"):
                return None
            files = filter(None, [state.error_file_id, state.output_file_id])
            contents = [(await self.client.files.content(file)).content for file in files]
        entries = (json.loads(line) for content in contents for line in content.splitlines() if line.strip())
        return {entry["custom_id"]: self._outcome(entry) for entry in entries}

    def _outcome(self, entry: Mapping[str, Any]) -> Reply | CallError:
        if not (response := entry.get("response")):
            return self.error(400, json.dumps(entry.get("error")))
        body = json.dumps(response["body"])
        return self.read(body) if response["status_code"] == 200 else self.error(response["status_code"], body)
