"""A proxy under /mesh in front of the real gateway, which deals a fault to each of the next requests."""

import http.client
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# The gateway carries out the request, and the caller gets nothing.
LOSE_ANSWER = "lose the answer"
# A stream's last event is left out, and the connection is closed in good order.
LOSE_END = "lose the end"
# The connection is closed halfway through the body that was announced.
CUT = "cut"
# As a proxy answers when it has no gateway.
BAD_GATEWAY = "bad gateway"
# These are refused as the gateway does it, with Retry-After.
REFUSALS = {"queue_full": 503, "unavailable": 503, "rate_limited": 429}


class Proxy(ThreadingHTTPServer):
    def __init__(self, target: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mesh/"
        self.target = target.removeprefix("http://")
        self.faults: list[str] = []
        self.requests = 0


class _Handler(BaseHTTPRequestHandler):
    server: Proxy

    def do_POST(self) -> None:
        self.server.requests += 1
        fault = self.server.faults.pop(0) if self.server.faults else ""
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault in REFUSALS:
            self._answer(REFUSALS[fault], json.dumps({"error": "not now", "code": fault}).encode(), retry_after=3)
        elif fault == BAD_GATEWAY:
            self._answer(502, b"<h1>no upstream</h1>")
        else:
            self._forward(body, fault)

    do_GET = do_POST

    def _forward(self, body: bytes, fault: str) -> None:
        gateway = http.client.HTTPConnection(self.server.target)
        gateway.request(self.command, self.path.removeprefix("/mesh"), body, dict(self.headers))
        response = gateway.getresponse()
        answer = response.read()
        gateway.close()
        if fault == LOSE_END:
            answer = answer[: answer.index(b"event: end")]
        if fault != LOSE_ANSWER:
            self._answer(response.status, answer, cut=fault == CUT)

    def _answer(self, status: int, body: bytes, *, retry_after: int = 0, cut: bool = False) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if retry_after:
            self.send_header("Retry-After", str(retry_after))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
