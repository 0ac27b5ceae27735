"""What a failed request means, and whether to send it again."""

import math
import random
import ssl
import time
from dataclasses import dataclass, field

import httpx

from . import errors

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
# A gateway that asks for a longer pause gets none; its caller gets the error.
_LONGEST_RETRY_AFTER = 60.0
_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout)
# What a proxy's own answer means.
_CODES = {413: "too_large", 429: "rate_limited", 502: "unavailable", 503: "unavailable", 504: "unavailable"}
# The errors of a mesh that is busy or restarting, unlike a mistake that time will not mend.
PASSING = (errors.RateLimited, errors.QueueFull, errors.Unavailable)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    # The seconds for all attempts together.
    timeout: float | None = None
    # A live call tells the gateway its timeout. It has no other limit here, since the model sets one.
    live: bool = False
    # The errors after which it may be sent again. One that never left this process always may.
    repeat_after: tuple[type[errors.Error], ...] = PASSING


class Attempts:
    """The attempts at one request."""

    def __init__(self, request: Request, retries: int) -> None:
        self._retries = retries
        self._deadline = None if request.timeout is None else time.monotonic() + request.timeout
        self._repeat_after = request.repeat_after
        self._backoff = _FIRST_PAUSE

    def time_left(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0)

    def pause_after(self, error: errors.Error) -> float | None:
        """Returns the seconds to wait before the next attempt, or None if there is to be none."""
        unsent = isinstance(error, errors.Unavailable) and isinstance(error.__cause__, _UNSENT)
        if self._retries < 1 or not (unsent or isinstance(error, self._repeat_after)):
            return None
        # The random part keeps callers that were refused together from coming back together.
        pause = (error.retry_after or 0) + random.uniform(self._backoff / 2, self._backoff)
        self._retries -= 1
        self._backoff = min(2 * self._backoff, _LONGEST_PAUSE)
        left = self.time_left()
        if (error.retry_after or 0) > _LONGEST_RETRY_AFTER or (left is not None and pause >= left):
            return None
        return pause


def answer_error(response: httpx.Response) -> errors.Error:
    """Returns the error in an answer that has been read."""
    try:
        body = response.json()
        error = errors.from_code(body["code"], body["error"])
    except (ValueError, LookupError, TypeError):
        detail = response.headers.get("Location") or response.text[:200]
        message = f"{response.url.host} answered {response.status_code} {response.reason_phrase}: {detail}"
        error = errors.from_code(_CODES.get(response.status_code, ""), message)
    error.status = response.status_code
    try:
        seconds = float(response.headers.get("Retry-After", ""))
    except ValueError:
        return error
    error.retry_after = seconds if 0 <= seconds < math.inf else None
    return error


def connection_error(cause: httpx.RequestError, request: Request, url: str) -> errors.Error:
    reason = str(cause) or type(cause).__name__
    error: errors.Error
    if _is_tls_mistake(cause):
        error = errors.Error(f"cannot make a secure connection to {url}: {reason}")
    elif isinstance(cause, _UNSENT):
        error = errors.Unavailable(f"cannot connect to {url}: {reason}")
    elif isinstance(cause, httpx.TimeoutException) and request.live:
        error = errors.DeadlineExceeded(f"{url} has not answered within {request.timeout} s")
    else:
        error = errors.Unavailable(f"the connection to {url} was lost: {reason}")
    error.__cause__ = cause
    return error


def _is_tls_mistake(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return isinstance(error, ssl.SSLCertVerificationError) or getattr(error, "reason", "") == "WRONG_VERSION_NUMBER"
