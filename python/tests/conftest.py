"""Serves testdata/models with the `jetinfer` on PATH. The models run in this interpreter."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from proxy import Proxy

import jetinfer

collect_ignore = ["testdata"]


@dataclass(frozen=True)
class Mesh:
    url: str
    key: str


@pytest.fixture(scope="session")
def mesh(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mesh]:
    folder = tmp_path_factory.mktemp("mesh")
    made = subprocess.run(["jetinfer", "key", "tests", "--role", "client"], check=True, capture_output=True, text=True)
    (folder / "keys.yaml").write_text(made.stdout)
    key = max(made.stderr.split(), key=len)
    command = ["jetinfer", "up", str(Path(__file__).parent / "testdata" / "models"), "--sync", "interval"]
    command += ["--data", str(folder / "data"), "--keys", str(folder / "keys.yaml")]
    command += [f"--{listener}=127.0.0.1:0" for listener in ("listen", "http", "grpc")]
    environment = {**os.environ, "JETINFER_PYTHON": sys.executable}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as up:
        assert up.stdout is not None
        log, address = "", None
        drain = threading.Thread(target=sys.stderr.writelines, args=[up.stdout])
        try:
            while address is None:
                line = up.stdout.readline()
                log += line
                assert line, log
                address = re.search(r"HTTP +(\S+)\n.*jetinfer is ready", log, re.DOTALL)
            drain.start()
            yield Mesh(address[1], key)
        finally:
            up.terminate()
            if drain.is_alive():
                drain.join()


@pytest.fixture
def client(mesh: Mesh) -> Iterator[jetinfer.Client]:
    with jetinfer.Client(mesh.url, mesh.key) as client:
        yield client


@pytest.fixture
def proxy(mesh: Mesh) -> Iterator[Proxy]:
    with Proxy(mesh.url) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture
def proxied(mesh: Mesh, proxy: Proxy) -> Iterator[jetinfer.Client]:
    with jetinfer.Client(proxy.url, mesh.key, retries=2) as client:
        yield client


@pytest.fixture
def pauses(monkeypatch: pytest.MonkeyPatch) -> list[float]:
    """Records the pauses of plain calls in place of taking them."""
    pauses: list[float] = []
    monkeypatch.setattr("time.sleep", pauses.append)
    return pauses
