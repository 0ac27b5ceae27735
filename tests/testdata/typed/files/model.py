import os
from pathlib import Path
from typing import TypedDict


class Report(TypedDict):
    path: str
    sizes: list[int]
    copy: Path


class Model:
    def predict(self, file: Path, more: list[bytes] = (), crash: bool = False) -> Report:
        if crash:
            print("crashing with", file, flush=True)
            os._exit(1)
        return {"path": str(file), "sizes": [file.stat().st_size, *map(len, more)], "copy": file}
