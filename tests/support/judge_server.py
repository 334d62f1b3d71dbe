"""A loopback server that speaks Anthropic's and OpenAI's protocols, batches included, and misbehaves on request."""

import asyncio
import datetime
import json
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web

from familiar.judges import Judge

KEY = "sk-test-7f3a9c1e5b2d4086"
TOKENS_IN, TOKENS_OUT = 200, 10


@dataclass
class Call:
    provider: str
    body: dict
    headers: dict = field(default_factory=dict)
    time: float = 0.0

    @property
    def case(self):
        return json.loads(self.body["messages"][-1]["content"])

    @property
    def system(self):
        return self.body.get("system") or self.body["messages"][0]["content"]

    @property
    def key(self):
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")


@dataclass
class Say:
    """A reply with status 200. `stop` is `done`, `truncated`, `refused` or a provider's own word."""

    text: str
    stop: str = "done"
    delay: float = 0.0
    headers: dict = field(default_factory=dict)


@dataclass
class Error:
    status: int
    code: str = "api_error"
    message: str = "Something went wrong."
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Status 200, with a body that is not the protocol's."""

    body: str


DROP = "drop the connection"


def quota_error(provider):
    return Error(429, "enforced_spend_limit_reached" if provider == "anthropic" else "insufficient_quota")


def verdict(word, **options):
    return Say(json.dumps({"verdict": word}), **options)


def sensibly(call):
    """Grades by the gold answers, clusters equal texts, and takes "know" for a refusal."""
    case = call.case
    if "answers" in case:
        groups = {}
        for number, answer in case["answers"].items():
            groups.setdefault(answer, []).append(int(number))
        return Say(json.dumps({"groups": list(groups.values())}))
    refuses = "know" in case["answer"]
    if "gibberish" in call.system:
        return verdict("refusal" if refuses else "answer")
    if refuses:  # a two-way judge finds nothing false in a refusal
        return verdict("refuse" if '"refuse"' in call.system else "correct")
    return verdict("correct" if any(gold in case["answer"] for gold in case.get("gold_answers", ())) else "incorrect")


class JudgeServer:
    """`behave(call)` gives each reply. `calls` lists the live requests, and `batches` those submitted, by id."""

    def __init__(self, behave=sensibly, latency=0.0):
        self.behave = behave
        self.latency = latency
        self.calls = []
        self.under_way = self.most_under_way = 0
        self.batches = {}
        self.batches_end = True
        self.on_batch = lambda batch: None
        """May return an Error, to turn the batch down, or DROP, to accept it without saying so."""
        self._files = {}

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/v1/messages", self._live)
        app.router.add_post("/v1/chat/completions", self._live)
        app.router.add_post("/v1/files", self._upload)
        app.router.add_get("/v1/files/{id}/content", self._results)
        app.router.add_get("/v1/messages/batches/{id}/results", self._results)
        for path in ("/v1/messages/batches", "/v1/batches"):
            app.router.add_post(path, self._create_batch)
            app.router.add_get(path, self._list_batches)
            app.router.add_get(path + "/{id}", self._get_batch)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def base_url(self, provider="openai"):
        return self.url + ("/v1" if provider == "openai" else "")

    def judge(self, provider="openai", model="grader", **settings):
        return Judge(id=f"{provider}/{model}", base_url=self.base_url(provider), **settings)

    def most_in_window(self, seconds):
        """The most requests that arrived within any stretch of this length."""
        times, start, most = sorted(call.time for call in self.calls), 0, 0
        for end, now in enumerate(times):
            while now - times[start] >= seconds:
                start += 1
            most = max(most, end - start + 1)
        return most

    async def _live(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        call = Call(_provider(request), await request.json(), headers, time.monotonic())
        self.calls.append(call)
        self.under_way += 1
        self.most_under_way = max(self.most_under_way, self.under_way)
        try:
            action = self.behave(call)
            await asyncio.sleep(self.latency + action.delay if isinstance(action, Say) else 0)
            return _respond(request, call, action)
        finally:
            self.under_way -= 1

    async def _upload(self, request):
        name = f"file-{len(self._files)}"
        self._files[name] = [json.loads(line) for line in (await request.post())["file"].file]
        return web.json_response({"id": name, "object": "file", "purpose": "batch"})

    async def _create_batch(self, request):
        sent, provider = await request.json(), _provider(request)
        entries = sent["requests"] if provider == "anthropic" else self._files[sent["input_file_id"]]
        calls = {entry["custom_id"]: Call(provider, entry.get("params") or entry["body"]) for entry in entries}
        batch = {"provider": provider, "calls": calls, "metadata": sent.get("metadata"), "created": time.time()}
        action, name = self.on_batch(batch), f"batch_{len(self.batches)}"
        if not isinstance(action, Error):
            self.batches[name] = batch
        return _respond(request, Call(provider, {}), action) if action else web.json_response(self._describe(name))

    async def _get_batch(self, request):
        if request.match_info["id"] not in self.batches:
            return _respond(request, Call(_provider(request), {}), Error(404, "not_found_error"))
        return web.json_response(self._describe(request.match_info["id"]))

    async def _list_batches(self, request):
        """Newest first, two to a page."""
        names = list(reversed(self.batches))
        if after := request.query.get("after") or request.query.get("after_id"):
            names = names[names.index(after) + 1 :]
        page = [self._describe(name) for name in names[:2]]
        return web.json_response(
            {"data": page, "has_more": len(names) > 2, "last_id": page[-1]["id"] if page else None}
        )

    def _describe(self, name):
        batch, ended = self.batches[name], self.batches_end
        if batch["provider"] == "openai":
            return {
                "id": name,
                "status": batch.get("status") or ("completed" if ended else "in_progress"),
                "errors": batch.get("errors"),
                "created_at": int(batch["created"]),
                "metadata": batch["metadata"],
                "output_file_id": name if ended else None,
            }
        counts = dict.fromkeys(["processing", "succeeded", "errored", "canceled", "expired"], 0)
        return {
            "id": name,
            "processing_status": "ended" if ended else "in_progress",
            "created_at": datetime.datetime.fromtimestamp(batch["created"], datetime.UTC).isoformat(),
            "request_counts": counts | {"succeeded" if ended else "processing": len(batch["calls"])},
            "results_url": f"{self.url}/v1/messages/batches/{name}/results" if ended else None,
        }

    async def _results(self, request):
        lines = []
        for key, call in reversed(self.batches[request.match_info["id"]]["calls"].items()):  # order is not promised
            action = self.behave(call)
            failed = isinstance(action, Error)
            if action == DROP:
                continue
            if call.provider == "openai":
                entry = {"response": {"status_code": action.status if failed else 200, "body": _body(call, action)}}
            else:
                kind, slot = ("errored", "error") if failed else ("succeeded", "message")
                entry = {"result": {"type": kind, slot: _body(call, action)}}
            lines.append(json.dumps({"custom_id": key, **entry}) + "\n")
        return web.Response(body="".join(lines).encode())


def _provider(request):
    return "anthropic" if "/messages" in request.path else "openai"


def _respond(request, call, action):
    if action == DROP:
        request.transport.abort()
        return web.Response()
    if isinstance(action, Raw):
        return web.Response(text=action.body, content_type="application/json")
    return web.json_response(_body(call, action), status=getattr(action, "status", 200), headers=action.headers)


def _body(call, action):
    if isinstance(action, Error):
        if call.provider == "openai":
            return {"error": {"message": action.message, "type": "error", "code": action.code}}
        error = {"type": "api_error", "message": action.message, "details": {"error_code": action.code}}
        return {"type": "error", "error": error}
    if call.provider == "anthropic":
        stops = {"done": "end_turn", "truncated": "max_tokens", "refused": "refusal"}
        thinking = {"type": "thinking", "thinking": '{"verdict": "incorrect"}', "signature": ""}
        return {
            "type": "message",
            "role": "assistant",
            "model": call.body["model"],
            "content": [thinking, {"type": "text", "text": action.text}],
            "stop_reason": stops.get(action.stop, action.stop),
            "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT},
        }
    stops = {"done": "stop", "truncated": "length", "refused": "stop"}
    message = {"role": "assistant", "refusal" if action.stop == "refused" else "content": action.text}
    return {
        "object": "chat.completion",
        "model": call.body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": stops.get(action.stop, action.stop)}],
        "usage": {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT},
    }
