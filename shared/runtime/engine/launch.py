"""Starts an engine that other users of the host could otherwise call: launch.py ENGINE ARGUMENTS..."""

import hmac
import importlib
import os
import sys
from typing import Any


def serve_transformers() -> None:
    """It has neither a key nor a flag for a Unix socket, but the web server that it uses has the latter."""
    config = importlib.import_module("uvicorn").Config
    initialize = config.__init__

    def on_socket(self: Any, *args: Any, **options: Any) -> None:
        initialize(self, *args, **options | {"uds": os.environ["ENGINE_SOCKET"], "access_log": False})

    config.__init__ = on_socket
    # Its own main would first ask the package index for a newer release.
    importlib.import_module("transformers.cli.transformers").app()


class RequireKey:
    """SGLang lets some routes through without its key, and one of those runs the model."""

    def __init__(self, app: Any, key: str) -> None:
        self._app, self._expected = app, f"Bearer {key}".encode()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or hmac.compare_digest(given, self._expected):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})


def serve_sglang() -> None:
    """It takes its key only as an argument. One that is added here does not show in the list of processes."""
    key = os.environ["ENGINE_API_KEY"]
    sys.argv += ["--api-key", key]
    importlib.import_module("sglang.srt.entrypoints.http_server").app.add_middleware(RequireKey, key=key)
    importlib.import_module("sglang.cli.main").main()


if __name__ == "__main__":
    {"transformers": serve_transformers, "sglang": serve_sglang}[sys.argv.pop(1)]()
