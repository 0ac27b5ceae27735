"""A small feature store: GET /flowers/ID answers with that flower's measurements, in centimetres."""

import argparse
import contextlib
import csv
import json
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "127.0.0.1"


def read_flowers() -> dict[str, dict[str, float]]:
    """Returns each flower's measurements under the path that serves them."""
    flowers = {}
    with Path(__file__).with_name("flowers.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            path = "/flowers/" + row.pop("id")
            flowers[path] = {name: float(value) for name, value in row.items()}
    return flowers


FLOWERS = read_flowers()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Keeps connections open between calls.
    disable_nagle_algorithm = True  # Otherwise each body waits until its headers are acknowledged.

    def do_GET(self) -> None:
        flower = FLOWERS.get(self.path)
        body = json.dumps(flower or {"error": "no such flower"}).encode()
        self.send_response(HTTPStatus.OK if flower else HTTPStatus.NOT_FOUND)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Store(ThreadingHTTPServer):
    request_queue_size = 512  # The http operation may open this many connections at once.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8100, help="0 picks a free one (default: %(default)s)")
    port = parser.parse_args().port
    try:
        store = Store((HOST, port), Handler)
    except (OSError, OverflowError) as error:
        sys.exit(f"cannot listen on port {port}: {error}; choose another with --port and in measurements/model.yaml")
    with store, contextlib.suppress(KeyboardInterrupt):
        print(f"Serving {len(FLOWERS)} flowers, such as http://{HOST}:{store.server_port}/flowers/1", flush=True)
        store.serve_forever()


if __name__ == "__main__":
    main()
