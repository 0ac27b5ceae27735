"""Reads a stream's server-sent events."""

import json
from collections.abc import Iterator

from . import errors
from ._values import Outputs, decode


class Events:
    """Turns chunks of bytes into responses. httpx's own lines will not do: they also end at U+2028 inside a text."""

    def __init__(self) -> None:
        self._ended = False
        self._line = bytearray()
        self._fields: dict[bytes, bytes] = {}

    def feed(self, chunk: bytes) -> Iterator[Outputs]:
        """Yields the responses that the chunk completes, and raises the stream's error when it comes."""
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line = bytes(self._line + end).removesuffix(b"\r")
            self._line.clear()
            if line:
                name, _, value = line.partition(b":")
                self._fields[name] = value
            else:
                yield from self._dispatch()
        self._line += rest

    def _dispatch(self) -> Iterator[Outputs]:
        fields, self._fields = self._fields, {}
        event = fields.get(b"event", b"").strip()
        if event == b"end":
            self._ended = True
        elif event == b"error":
            failure = json.loads(fields[b"data"])
            raise errors.from_code(failure["code"], failure["error"])
        elif not event and b"data" in fields:
            yield decode(fields[b"data"])

    def finish(self) -> None:
        """Raises unless the gateway has said that the stream is whole. A proxy may close a cut one in good order."""
        if not self._ended:
            raise errors.Unavailable("the stream was cut before its end")
