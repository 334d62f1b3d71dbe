"""A judge as a study names it. It says where its key is found, and never holds one."""

import ipaddress
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from familiar.harness.keys import digest
from familiar.harness.settings import Settings, Several
from familiar.judges.rubric import Task

GOLD = "gold"

_remembered_digest = cache(digest)
"""A judge's key is asked for twice for each answer."""


class _Hosted(NamedTuple):
    base_url: str
    url_variable: str
    key_variable: str


_HOSTED = {
    "anthropic": _Hosted("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "openai": _Hosted("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
}


class Price(Settings):
    """Dollars per million tokens, before the batch discount."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)


class Judge(Settings):
    id: str
    """`gold`, `anthropic/MODEL` or `openai/MODEL`. The prefix names the protocol; `base_url` may be any server."""
    name: str = ""
    """What tables call it; its id by default."""
    base_url: str = ""
    """By default the SDK's environment variable, else the provider's own address."""
    api_key_env: str | None = None
    """The environment variable that holds the key."""
    tasks: Several[Task] | None = None
    """By default every judge grades answers, and the first also clusters and audits."""
    share: float = Field(1.0, gt=0, le=1)
    """The share of entities whose answers it grades, stratified by domain and decile."""

    effort: str | None = None
    """Reasoning effort, in the provider's words."""
    temperature: float | None = Field(None, ge=0, le=2)
    structured_output: bool = True
    """Send the reply's JSON schema. Turn it off for a server that rejects one; parsing is as strict either way."""
    max_output_tokens: int = Field(1024, ge=1)
    """Reasoning included."""

    requests_per_minute: float | None = Field(None, gt=0)
    """Judges at one endpoint share the lowest limit among them. Without any, the server's headers set it."""
    tokens_per_minute: float | None = Field(None, gt=0)
    max_concurrency: int = Field(256, ge=1, le=1000)
    timeout_seconds: float = Field(120, gt=0)
    attempts: int = Field(6, ge=1, le=20)
    """Tries for a call that times out, is dropped or meets a server error."""
    max_wait_seconds: float = Field(300, gt=0)
    """Being throttled for longer than this counts as a spent quota."""

    price: Price | None = None
    max_calls: int | None = Field(None, ge=0)
    """For the run folder as a whole, earlier invocations included. So is `max_spend`, in dollars."""
    max_spend: float | None = Field(None, ge=0)
    batch: bool = False
    """Use the provider's batch API: half the price, within 24 hours."""
    batch_poll_seconds: float = Field(30, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _resolve(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"id": data}
        if not isinstance(data, Mapping) or not isinstance(data.get("id"), str):
            return data
        if "api_key" in data:
            raise ValueError("a study is saved with its results, so it holds no key. Name a variable in `api_key_env`.")
        hosted = _HOSTED.get(data["id"].partition("/")[0])
        url = data.get("base_url") or ((os.environ.get(hosted.url_variable) or hosted.base_url) if hosted else "")
        return {**data, "name": data.get("name") or data["id"], "base_url": url}

    @field_validator("id")
    @classmethod
    def _check_id(cls, value: str) -> str:
        provider, _, model = value.partition("/")
        if value != GOLD and not (provider in _HOSTED and model):
            raise ValueError(
                f"{value!r} is not a judge. Write gold, anthropic/MODEL or openai/MODEL; the last, with `base_url`, "
                "reaches any compatible server."
            )
        return value

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, value: str) -> str:
        parts = urlsplit(value)
        if "@" in value or parts.query:
            raise ValueError("the address is saved with the results, so it may hold no password and no query.")
        if value and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0):
            raise ValueError(f"{value!r} is not an address such as http://localhost:8000/v1.")
        return value.rstrip("/")

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", value):
            raise ValueError("give the name of an environment variable, in capitals, and not the key itself.")
        return value

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.offline and (self.base_url or self.batch):
            raise ValueError("the gold judge calls no server, so it takes no `base_url` and no `batch`.")
        if self.max_spend is not None and self.price is None:
            raise ValueError("`max_spend` needs `price: {input: ..., output: ...}`, in dollars per million tokens.")
        if self.provider == "anthropic" and self.temperature is not None:
            raise ValueError("Anthropic's API takes no `temperature`.")
        return self

    @property
    def provider(self) -> str:
        return self.id.partition("/")[0]

    @property
    def model(self) -> str:
        return self.id.partition("/")[2]

    @property
    def offline(self) -> bool:
        return self.id == GOLD

    @property
    def grades_answers(self) -> bool:
        return self.tasks is None or "answers" in self.tasks

    @property
    def content_key(self) -> str:
        """What can change a verdict. Limits, prices and the name cannot."""
        return _remembered_digest(self.id, self.base_url, self.effort, self.temperature, self.structured_output)

    @property
    def table(self) -> str:
        return f"judge/{self.content_key[:16]}"

    @property
    def key_variable(self) -> str | None:
        """Unasked, the provider's key goes only where the SDK itself would send it, or to this machine."""
        if self.api_key_env or self.offline:
            return self.api_key_env
        hosted = _HOSTED[self.provider]
        usual = (hosted.base_url, os.environ.get(hosted.url_variable, "").rstrip("/"))
        return hosted.key_variable if self.base_url in usual or _is_loopback(self.base_url) else None


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_key(judge: Judge) -> str:
    return os.environ.get(judge.key_variable or "", "").strip()


def missing_key(judge: Judge) -> str | None:
    """A sentence, if the judge needs a key that the environment lacks. A server of one's own may need none."""
    if judge.offline or read_key(judge):
        return None
    if judge.api_key_env or judge.base_url == _HOSTED[judge.provider].base_url:
        return f"The judge {judge.name} needs an API key, and {judge.key_variable} is not set."
    return None


def why_no_labels(judge: Judge) -> str | None:
    """A sentence, if the judge sees too few of the answers for a study's labels to come from it."""
    if judge.grades_answers and judge.share == 1:
        return None
    seen = f"{judge.share:.0%} of the" if judge.grades_answers else "no"
    return f"{judge.name} grades {seen} answers, so it cannot give the labels."


def judge_for(task: Task, judges: Sequence[Judge]) -> Judge:
    """Who clusters, or audits: the last judge that lists the task, else the first of all."""
    return next((judge for judge in reversed(judges) if task in (judge.tasks or ())), judges[0])


def _check_panel(judges: tuple[Judge, ...]) -> tuple[Judge, ...]:
    if not judges:
        raise ValueError("name at least one judge. `gold` needs no key.")
    if reason := why_no_labels(judges[0]):
        raise ValueError(f"the first judge gives the labels. {reason}")
    for position, judge in enumerate(judges):
        for other in judges[:position]:
            if other.content_key == judge.content_key:
                raise ValueError(f"{judge.id} is listed twice with the same settings.")
            if other.name == judge.name:
                raise ValueError(f"two judges are called {judge.name!r}. Give one a `name` of its own.")
    return judges


Judges = Annotated[Several[Judge], AfterValidator(_check_panel)]
