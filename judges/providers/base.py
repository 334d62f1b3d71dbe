"""What the providers have in common: one kind of reply, and one way to sort their errors."""

import email.utils
import json
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from familiar.judges.cases import Request
from familiar.judges.judge import Judge

# Both providers report an empty account with statuses that also mean "slow down" (429) or "bad request" (400).
_OUT_OF_MONEY = re.compile(
    r"insufficient_quota|spend_limit|billing_hard_limit|billing_error|credit.balance|API usage limits", re.IGNORECASE
)
CUT_OFF = "the reply was cut off; raise `max_output_tokens`"
DECLINED = "the judge declined to grade it"
_SHORTEST_SECRET = 8
"""Anything shorter is a placeholder, and blanking it out would garble ordinary words."""


@dataclass(frozen=True)
class Reply:
    text: str
    problem: str | None = None
    """Why the text must not be read as a verdict, whatever it looks like."""
    model: str = ""
    input_tokens: int | None = None
    """None where the server does not say."""
    output_tokens: int | None = None


@dataclass
class CallError(Exception):
    kind: Literal["throttled", "overloaded", "transient", "rejected", "fatal"]
    """The first three are worth another try. `rejected` concerns this request alone, and `fatal` all that follow."""
    message: str
    retry_after: float | None = None
    reached_server: bool = False
    """The request went out and nothing came back, so it may have been carried out, and billed."""
    status: int | None = None


class Provider(ABC):
    """One judge's client. The SDK's own retries are off, so every request passes through our limits."""

    limit_header: ClassVar[str]
    problems: ClassVar[Mapping[str, str | None]]
    """By stop reason. One that is not listed is a problem too."""

    def __init__(self, judge: Judge, key: str, sdk: Any, client_class: Any) -> None:
        self.sdk = sdk
        self.judge = judge
        self.stated_limits: dict[str, float] = {}
        """`requests` and `tokens` a minute, as the server's headers last gave them."""
        self._key = key
        # Given no key, an SDK would look for one in the environment, and send it to whatever server this is.
        self.client = client_class(
            api_key=key or "none", base_url=judge.base_url, timeout=judge.timeout_seconds, max_retries=0
        )

    async def ask(self, request: Request) -> Reply:
        with self.sorting_errors():
            response = (await self._create(**self.body(request))).http_response
        for unit in ("requests", "tokens"):
            if (stated := response.headers.get(self.limit_header.format(unit), "")).isdecimal() and int(stated):
                self.stated_limits[unit] = int(stated)
        return self.read(response.text)

    def read(self, body: str) -> Reply:
        """A response's JSON as a reply. The SDKs do not validate it, and compatible servers vary."""
        try:
            text, stop, model, *counts = self._fields(json.loads(body))
            problem = self.problems.get(stop, f"the reply ended with {stop}")
            tokens = [count if type(count) is int and count >= 0 else None for count in counts]
            return Reply(self.clean(text), problem, self.clean(model), *tokens)
        except (ValueError, LookupError, TypeError, AttributeError):
            return Reply(self.clean(body), "the response does not follow the protocol")

    def clean(self, text: str) -> str:
        """Text that is safe to store: servers echo keys in their errors, and JSON can carry half a character."""
        if len(self._key) >= _SHORTEST_SECRET:
            text = text.replace(self._key, "[key]")
        return text.encode(errors="replace").decode()

    @contextmanager
    def sorting_errors(self) -> Iterator[None]:
        import httpx2

        try:
            yield
        except self.sdk.APIStatusError as error:
            raise self.error(error.status_code, error.response.text, error.response.headers) from None
        except (self.sdk.APIConnectionError, httpx2.TransportError) as error:  # the second, from a streamed body
            cause = error if isinstance(error, httpx2.TransportError) else error.__cause__
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise CallError("transient", f"cannot connect to {self.judge.base_url} ({cause})") from None
            if isinstance(error, self.sdk.APITimeoutError):
                message = f"no reply within {self.judge.timeout_seconds:g} s (`timeout_seconds`)"
                raise CallError("overloaded", message, reached_server=True) from None
            raise CallError("transient", "the connection was dropped", reached_server=True) from None

    def error(self, status: int, body: str, headers: Mapping[str, str] | None = None) -> CallError:
        said = f"HTTP {status}: {' '.join(self.clean(body).split())[:300]}"
        if status == 402 or _OUT_OF_MONEY.search(body):
            return CallError("fatal", f"its quota or credit is spent ({said}). Top up the account", status=status)
        if status in (401, 403):
            variable = self.judge.key_variable
            remedy = f"Check {variable}" if variable else "Name the variable that holds its key in `api_key_env`"
            return CallError("fatal", f"the server refused the key ({said}). {remedy}", status=status)
        if status == 404:
            message = f"the server knows no such model or path ({said}). Check the judge's id and `base_url`"
            return CallError("fatal", message, status=status)
        wait = _retry_after(headers or {})
        if status == 429:
            return CallError("throttled", said, wait, status=status)
        if status in (503, 529):
            return CallError("overloaded", said, wait, status=status)
        return CallError(
            "transient" if status >= 500 or status in (408, 409) else "rejected", said, wait, status=status
        )

    async def close(self) -> None:
        await self.client.close()

    @abstractmethod
    def body(self, request: Request) -> dict[str, Any]: ...

    @abstractmethod
    async def _create(self, **body: Any) -> Any:
        """The SDK's raw response."""

    @abstractmethod
    def _fields(self, response: Any) -> tuple[str, str, str, Any, Any]:
        """The text, the stop reason, the model, and the input and output tokens."""

    @abstractmethod
    async def submit_batch(self, tag: str, requests: Mapping[str, Request]) -> str:
        """Returns the provider's id for the batch. Each result will carry its request's key."""

    @abstractmethod
    async def find_batches(self, tag: str, size: int, since: float) -> list[str]:
        """The batches created after `since` that could be the one submitted with `tag`, the newest first."""

    @abstractmethod
    async def batch_results(self, batch: str) -> dict[str, Reply | CallError] | None:
        """By key; None until the batch has ended."""


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds, from a header in milliseconds, in seconds or as a date."""
    for name, scale in {"retry-after-ms": 1000, "retry-after": 1}.items():
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) / scale):
                return max(0.0, seconds)
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
