"""Marks log records and warnings on their way to the parent, which keeps their levels and their lines together.

The model's own configuration of logging still decides what is written, and in which format. A handler on the root
logger would not do, since logging.basicConfig does nothing once there is one.
"""

import contextlib
import logging
import sys
import threading
import warnings
from typing import Any, TextIO

from . import failures

# A record is one line: the mark, the level's number, a space and the text. Package lines of the parent reads it.
MARK, LINE_BREAK = "\x1e", "\x1f"


def write(stream: TextIO, level: int, text: str) -> None:
    # The first line break ends what print or a progress bar has left open.
    stream.write(f"\n{MARK}{level} {LINE_BREAK.join(text.rstrip().splitlines())}\n")
    stream.flush()


def install() -> None:
    emit, show_warning, show_exception = logging.StreamHandler.emit, warnings.showwarning, threading.excepthook

    def emit_marked(self: Any, record: logging.LogRecord) -> None:
        if not _is_ours(self.stream):
            return emit(self, record)
        try:
            write(self.stream, record.levelno, self.format(record))
        except Exception:
            self.handleError(record)

    def show_marked_warning(
        message: Any, category: Any, filename: str, lineno: int, file: Any = None, line: str | None = None
    ) -> None:
        if file is not None or not _is_ours(sys.stderr):
            return show_warning(message, category, filename, lineno, file, line)
        with contextlib.suppress(OSError):
            write(sys.stderr, logging.WARNING, warnings.formatwarning(message, category, filename, lineno, line))

    def show_marked_exception(raised: threading.ExceptHookArgs) -> None:
        if raised.exc_value is None or raised.exc_type is SystemExit or not _is_ours(sys.stderr):
            show_exception(raised)
            return
        thread = raised.thread.name if raised.thread else "unknown"
        write(sys.stderr, logging.ERROR, f"Exception in thread {thread}:\n{failures.describe(raised.exc_value)}")

    logging.StreamHandler.emit = emit_marked  # type: ignore[method-assign]
    warnings.showwarning = show_marked_warning
    threading.excepthook = show_marked_exception


def _is_ours(stream: object) -> bool:
    return stream is not None and (stream is sys.__stderr__ or stream is sys.__stdout__)
