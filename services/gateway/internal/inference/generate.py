# /// script
# requires-python = ">=3.11"
# dependencies = ["grpcio-tools==1.86.0"]
# ///
"""Writes the Go code for inference.proto. grpcio-tools brings protoc, and the plugins stay out of go.mod."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PLUGINS = {
    "go": "google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12",
    "go-grpc": "google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2",
}


def main() -> None:
    with tempfile.TemporaryDirectory() as programs:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=.", "inference.proto"]
        for name, package in PLUGINS.items():
            subprocess.run(["go", "install", package], env=os.environ | {"GOBIN": programs}, check=True)
            protoc += [f"--plugin={programs}/protoc-gen-{name}", f"--{name}_out=paths=source_relative:."]
        subprocess.run(protoc, cwd=Path(__file__).parent, check=True)


if __name__ == "__main__":
    main()
