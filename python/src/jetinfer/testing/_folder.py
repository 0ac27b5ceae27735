"""Reads one version of a model's folder, as far as running its class needs. `jetinfer check` judges the rest."""

import json
import tempfile
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from .._values import dumps
from ..errors import NotFound, Unsupported

ENTRY = "model.py"


class Folder:
    """`dir` has the files as a replica would see them."""

    def __init__(self, path: Path, version: int | None) -> None:
        self.top = self.dir = path.resolve(strict=True)
        self.name = self.top.name
        versions = {int(each.name): each for each in self.top.iterdir() if _is_version(each)}
        self.version = max(versions, default=1) if version is None else version
        if self.version not in (versions or [1]):
            raise NotFound(f'model "{self.name}" has no version {version}')
        self.config = _read_config(self.top)
        if versions:
            own = versions[self.version]
            self.config |= _read_config(own)
            self._view = tempfile.TemporaryDirectory(prefix="jetinfer-testing-")
            self.dir = Path(self._view.name).resolve() / self.name
            _link(self.dir, own, self.top, leave=set(versions.values()))
        if not (self.dir / ENTRY).is_file():
            raise Unsupported(f"{path} has no {ENTRY}; only a Python class can be loaded, so give others a stand-in")
        if self.config.get("source") or (self.dir / "config.pbtxt").exists():
            raise Unsupported(f"{path} has Hub files or a config.pbtxt, which only a server reads; use jetinfer.Client")

    def signature(self, key: str) -> list[dict[str, Any]]:
        """Returns the declared inputs or outputs. A typed model's have one value for each row unless they say."""
        return [{"shape": [-1], **info, "datatype": info["datatype"].upper()} for info in self.config.get(key) or []]

    def close(self) -> None:
        if self.dir != self.top:
            self._view.cleanup()


def _is_version(path: Path) -> bool:
    return path.name.isascii() and path.name.isdigit() and path.is_dir()


def _read_config(folder: Path) -> dict[str, Any]:
    """This parser follows YAML 1.2, as the server's does. PyYAML would read 1e-3 as text and `no` as false."""
    path = folder / "model.yaml"
    if not path.exists():
        return {}
    with path.open("rb") as file:
        config: Any = next(filter(None, YAML(typ="safe", pure=True).load_all(file)), {})
    if not isinstance(config, dict):
        raise ValueError(f"{path} must hold keys and their values")
    return dict(json.loads(dumps(config)))


def _link(view: Path, *layers: Path, leave: set[Path]) -> None:
    """Fills a new folder with links to the files of the layers, of which the first wins."""
    view.mkdir()
    found: dict[str, list[Path]] = {}
    for layer in layers:
        for path in set(layer.iterdir()) - leave:
            found.setdefault(path.name, []).append(path)
    for name, paths in found.items():
        if name == "__pycache__":
            continue
        if len(paths) > 1 and all(path.is_dir() for path in paths):
            _link(view / name, *paths, leave=leave)
        else:
            (view / name).symlink_to(paths[0])
