"""Describes an exception for the parent, which knows the texts that mean trouble with a GPU."""

import importlib
import os
import traceback

from . import loading, wire
from .outputs import OutputError

MAX_MESSAGE, MAX_TRACEBACK, MAX_CAUSES = 2000, 16000, 8
HOST_FILES = (os.path.dirname(__file__), "<frozen importlib", importlib.__file__)
# These often quote a caller's text, which must not pass for a report from CUDA.
QUOTING = (ValueError, LookupError, TypeError, AttributeError, AssertionError, OSError, OutputError)
# With these codes, a callee's error that is not caught becomes the request's. Any other is this model's failure.
PASSED_ON = (
    "invalid_input",
    "too_large",
    "queue_full",
    "unavailable",
    "deadline_exceeded",
    "cancelled",
    "sequence_lost",
)


def failure_frame(call: int, error: BaseException, kind: int = wire.FAILED) -> bytes:
    causes = _causes(error)
    if isinstance(error, OutputError | loading.ContractError):
        return wire.json_frame(kind, call, message=str(error)[:MAX_MESSAGE], causes=causes)
    if _is_from_jax(error):
        kind = wire.FAILED
    report = _report(error)
    # The locals of the failed call may hold the memory that the next one needs.
    traceback.clear_frames(error.__traceback__)
    message = type(error).__name__
    if text := str(report):
        message = text if kind == wire.REFUSED else f"{message}: {text}"
    if kind == wire.REFUSED and not report.stack:
        # The host has refused an input before the model ran, so there is nothing to log.
        return wire.json_frame(kind, call, message=message[:MAX_MESSAGE])
    trace = _shorten("".join(report.format()).rstrip(), MAX_TRACEBACK)
    first = _first(error)
    places = _shorten(_places(report if first is error else _report(first), first).rstrip(), MAX_TRACEBACK)
    if isinstance(first, loading.ModelError):
        code = first.code if first.code in PASSED_ON else "model_failed"
        # Like a ValueError, a callee's refusal is as often this model's bug as its caller's mistake.
        kind = wire.REFUSED if code == "invalid_input" else kind
        return wire.json_frame(kind, call, message=str(first), code=code, traceback=trace, places=places)
    if first is not error:
        message = f"{type(first).__name__}: {_text(first)}"
    return wire.json_frame(kind, call, message=message[:MAX_MESSAGE], traceback=trace, places=places, causes=causes)


def _first(error: BaseException) -> BaseException:
    """A TaskGroup wraps what its tasks raise in a group, whose own message says nothing."""
    while type(error).__name__.endswith("ExceptionGroup") and getattr(error, "exceptions", None):
        error = error.exceptions[0]  # type: ignore[attr-defined]
    return error


def describe(error: BaseException) -> str:
    """Formats a traceback as Python does, without the host's frames."""
    return _shorten("".join(_report(error).format()).rstrip(), MAX_TRACEBACK)


def _report(error: BaseException) -> traceback.TracebackException:
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        each = pending.pop()
        each.stack[:] = [frame for frame in each.stack if not frame.filename.startswith(HOST_FILES)]
        # Only an ExceptionGroup has exceptions.
        linked = (each.__cause__, each.__context__, *(getattr(each, "exceptions", None) or ()))
        pending += [other for other in linked if other is not None]
    return report


def _places(report: traceback.TracebackException | None, error: BaseException | None) -> str:
    """Formats the traceback without the exceptions' messages, which often quote a caller's input."""
    parts = []
    for _ in range(MAX_CAUSES):
        if report is None or error is None:
            break
        parts.append(f"Traceback (most recent call last):\n{''.join(report.stack.format())}{type(error).__name__}\n")
        report, error = report.__cause__ or report.__context__, error.__cause__ or error.__context__
    return "which led to:\n".join(reversed(parts))


def _causes(error: BaseException | None) -> list[str]:
    """Lists the exception and those that led to it, as far as a GPU's library may have raised them."""
    causes = []
    for _ in range(MAX_CAUSES):
        # A callee's trouble with its GPU says nothing about this process's.
        if error is None or isinstance(error, loading.ModelError):
            break
        if not isinstance(error, QUOTING) or _is_from_jax(error):
            causes.append(_shorten(f"{type(error).__name__}: {_text(error)}", MAX_MESSAGE))
        error = error.__cause__ or error.__context__
    return causes


def _is_from_jax(error: BaseException) -> bool:
    """JAX reports some allocations that fail as a ValueError."""
    return isinstance(error, ValueError) and _text(error).startswith("RESOURCE_EXHAUSTED: ")


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[cut]\n{text[-limit // 2 :]}"
