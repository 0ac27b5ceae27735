"""Helps the author of a model that runs under `jetinfer up` without keys."""

import importlib.machinery
import importlib.util
import linecache
import os
import pdb
import socket
import sys
from pathlib import Path
from typing import Any

# Asks the console for a line. Package console of the parent is the other end.
WANT_LINE = b"\0"


def enter(folder: Path, origins: dict[str, str] | None, console: str) -> None:
    _name_origins({str(folder / name): origin for name, origin in (origins or {}).items()})
    if console:
        _debug_on(console)


def _name_origins(origins: dict[str, str]) -> None:
    """Compiles the cache's copies under the paths of the author's files, which tracebacks and debuggers then show."""
    loader = importlib.machinery.SourceFileLoader
    compile_source = loader.source_to_code

    def compile_as_origin(self: Any, data: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        if origin := origins.get(path):
            # The author may edit the file while this revision runs. An entry without a time is never read again.
            lines = [line + "\n" for line in importlib.util.decode_source(data).split("\n")]
            linecache.cache[origin] = (len(data), None, lines, origin)
        return compile_source(self, data, origin or path, *args, **kwargs)

    loader.source_to_code = compile_as_origin  # type: ignore[method-assign]


class Console:
    """The terminal of `jetinfer up`, as a file. It serves one process at a time, from the first write until release."""

    encoding = "utf-8"

    def __init__(self, address: str) -> None:
        self._address = address
        self._socket: socket.socket | None = None

    def _connection(self) -> socket.socket:
        if self._socket is None:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.connect(self._address)
        return self._socket

    def write(self, text: str) -> None:
        self._connection().sendall(text.encode(errors="backslashreplace").replace(WANT_LINE, b""))

    def flush(self) -> None:
        pass

    def readline(self) -> str:
        self._connection().sendall(WANT_LINE)
        with self._connection().makefile("rb") as reader:
            return reader.readline().decode(errors="replace")

    def release(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None


class Debugger(pdb.Pdb):
    def __init__(self, console: Console) -> None:
        super().__init__(stdin=console, stdout=console, nosigint=True)  # type: ignore[arg-type]
        self._console = console

    def interaction(self, *args: Any) -> None:
        try:
            super().interaction(*args)
        except ConnectionError:
            self.set_continue()  # `up` is stopping.
        finally:
            self._console.release()

    def do_EOF(self, arg: str) -> bool | None:
        """Goes on, since nobody can type."""
        return self.do_continue(arg)


def _debug_on(address: str) -> None:
    def pause(*_args: Any, **_kwargs: Any) -> None:
        debugger = Debugger(Console(address))
        # Stepping stays out of the host.
        debugger.skip = {"jetinfer_host.*"}
        debugger.set_trace(sys._getframe(1))

    if "PYTHONBREAKPOINT" not in os.environ:
        sys.breakpointhook = pause
