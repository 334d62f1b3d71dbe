"""Requests to Wikimedia's services: one at a time, paced, retried, and remembered on disk."""

import json
import logging
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from familiar.harness.errors import UserError
from familiar.harness.keys import digest
from familiar.harness.store.folder import Folder

log = logging.getLogger(__name__)

ATTEMPTS = 6
LONGEST_WAIT_SECONDS = 900
TIMEOUT_SECONDS = 90


class LookupFailed(UserError):
    """A service gave no usable answer. Nothing is concluded from that, and nothing is remembered."""


class Unusable(Exception):
    """Raised by a reply's reader, to have the request sent again."""


class Client:
    def __init__(
        self, cache: Folder, contact: str, requests_per_minute: float, *, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self._cache = cache
        self._agent = f"familiar/{version('familiar')} ({quote(contact, safe='@:/+~ ;,<>')})"
        self._interval = 60 / requests_per_minute
        self._sleep = sleep
        self._last_sent = -float("inf")

    def remembered(self, key: Any, compute: Callable[[], Any]) -> Any:
        """The JSON value that `compute` gave for this key, in this build or an earlier one."""
        name = f"{digest(key)}.json"
        try:
            return json.loads(self._cache.read(name))
        except (FileNotFoundError, ValueError):
            value = compute()
        self._cache.write(name, json.dumps(value).encode())
        return value

    def ask(self, url: str, form: Mapping[str, Any] | None, read: Callable[[Any, int], Any]) -> Any:
        """`send`, unless the answer is remembered."""
        return self.remembered((url, form), lambda: self.send(url, form, read))

    def send(self, url: str, form: Mapping[str, Any] | None, read: Callable[[Any, int], Any]) -> Any:
        """POST the form, or GET without one. `read` takes the JSON and the status, which is 200 or 404."""
        for attempt in range(1, ATTEMPTS + 1):
            wait = 2.0**attempt
            try:
                reply = self._request(url, form)
                wait = max(wait, _retry_after(reply))
                if reply.status_code in (200, 404):
                    return read(reply.json(), reply.status_code)
                cause = f"HTTP {reply.status_code}"
                if reply.status_code < 500 and reply.status_code not in (408, 429):
                    break
            except (ValueError, KeyError, TypeError):  # a query that times out can end as half a document
                cause = "an incomplete or unexpected reply"
            except (requests.RequestException, Unusable) as error:
                cause = str(error)
            if wait > LONGEST_WAIT_SECONDS:
                cause += f", with a request to wait {wait / 60:.0f} minutes"
                break
            if attempt < ATTEMPTS:
                log.warning("%s: %s. Trying again in %.0f s.", url, cause, wait)
                self._sleep(wait)
        raise LookupFailed(f"{url} failed: {cause}. Finished lookups are kept; run the same command to continue.")

    def _request(self, url: str, form: Mapping[str, Any] | None) -> requests.Response:
        self._sleep(max(0.0, self._last_sent + self._interval - time.monotonic()))
        self._last_sent = time.monotonic()
        headers = {"User-Agent": self._agent, "Accept": "application/sparql-results+json, application/json"}
        return requests.request("POST" if form else "GET", url, data=form, headers=headers, timeout=TIMEOUT_SECONDS)


def _retry_after(reply: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0.0
