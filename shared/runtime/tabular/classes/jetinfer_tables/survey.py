"""Finds out which libraries saved a file. It needs none of them, and runs nothing that the file holds."""

import bz2
import gzip
import io
import json
import lzma
import math
import pickle
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from jetinfer_host.loading import ContractError

CHUNK = 1 << 20
XGBOOST_UBJ = re.compile(rb"\x07version\[#L\0{7}\x03i(.)i(.)i(.)", re.DOTALL)
XGBOOST_JSON = re.compile(rb'"version":\s*\[\s*(\d+),\s*(\d+),\s*(\d+)\s*\]')
CATBOOST = re.compile(rb"Branch: (?:\S*/)?v(\d+(?:\.\d+)+)\s")
LIGHTGBM = re.compile(rb"tree\r?\nversion=v(\d+)")


def damaged(name: str, cause: object) -> ContractError:
    return ContractError(f"{name} is cut short or damaged ({cause}); save it or copy it again")


class Survey:
    """What a file says about its origin."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        # By top module. LightGBM saves only its major version.
        self.versions: dict[str, str] = {}

    @staticmethod
    def describe(question: dict[str, Any]) -> dict[str, Any]:
        """Returns what package tabular reads as an origin."""
        survey, path = Survey(), Path(question["file"])
        try:
            with path.open("rb") as file:
                start = file.read(64)
            if start.startswith(b"version https://git-lfs"):
                raise ContractError(f"{path} is a Git LFS pointer, and not the model; run `git lfs pull`")
            if not start:
                raise EOFError("it is empty")
            if question["format"] == "pickle":
                with _decompressed(path, start) as stream:
                    Reader(stream, survey).survey()
                    while stream.read(CHUNK):  # A compressed file's checksum is at its end.
                        pass
            elif question["format"] == "skops":
                survey.read_skops(path)
            else:
                survey.read_booster(question["format"], path.read_bytes())
        except ContractError:
            raise
        except Exception as error:
            raise damaged(str(path), str(error) or "it ends early") from None
        return {"modules": sorted(survey.modules), "versions": survey.versions}

    def read_skops(self, path: Path) -> None:
        def note(node: dict[str, Any]) -> dict[str, Any]:
            for key in ("__module__", "module_path"):
                if isinstance(node.get(key), str):
                    self.modules.add(node[key])
            if isinstance(version := node.get("_sklearn_version"), dict):
                self.versions["sklearn"] = json.loads(version["content"])
            return node

        with zipfile.ZipFile(path) as archive:
            self.versions["skops"] = json.loads(archive.read("schema.json"), object_hook=note)["_skops_version"]
            self.modules.add("skops")
            for name in archive.namelist():
                if name.endswith(".bin"):
                    self.read_embedded(archive.read(name))

    def read_booster(self, library: str, data: bytes) -> None:
        self.modules.add(library)
        self.read_embedded(data)
        # LightGBM takes a file whose end is missing, and would then lose its categories.
        if library == "lightgbm" and b"\nend of parameters" not in data:
            raise EOFError('it has no "end of parameters"')
        if library == "xgboost" and data.startswith(b"{") and library not in self.versions:
            raise EOFError("it ends before its version")

    def read_embedded(self, data: bytes) -> None:
        """Looks at what may be a booster in its own format, which is also how a pickle holds one."""
        if found := LIGHTGBM.match(data):
            self.versions["lightgbm"] = found[1].decode()
        elif data.startswith(b"CBM1") and (found := CATBOOST.search(data)):
            self.versions["catboost"] = found[1].decode()
        elif b"learner" not in data[:200]:
            return
        elif found := XGBOOST_UBJ.search(data):
            self.versions["xgboost"] = ".".join(str(part[0]) for part in found.groups())
        elif found := XGBOOST_JSON.search(data):
            self.versions["xgboost"] = b".".join(found.groups()).decode()


class Inert:
    """Stands in for every class and function that a pickle names, and for whatever they would make."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *_arguments: Any, **_keywords: Any) -> "Inert":
        # cloudpickle makes a class by a call, so that the class of an object may itself be an instance.
        return object.__new__(cls if isinstance(cls, type) else Inert)

    def __init__(self, *arguments: Any, **_keywords: Any) -> None:
        self.arguments = arguments

    def __call__(self, *_arguments: Any, **_keywords: Any) -> "Inert":
        return Inert()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *_arguments: Any) -> None:
        pass

    __setitem__ = append = extend = add = _ignore


class InertArray(Inert):
    """joblib's note that an array's bytes come next in the file, outside the pickle's own syntax."""


class Reader(pickle._Unpickler):
    """Follows a pickle to its end, importing nothing."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    memo: dict[int, Any]

    def __init__(self, file: Any, found: Survey) -> None:
        super().__init__(file, encoding="latin-1")
        self._file, self._found = file, found

    def survey(self) -> None:
        try:
            self.load()
        except KeyError:
            raise pickle.UnpicklingError("it is not a pickle that joblib or Python wrote") from None
        for value in self.memo.values():
            if isinstance(value, dict) and isinstance(value.get("_sklearn_version"), str):
                self._found.versions["sklearn"] = value["_sklearn_version"]
            elif isinstance(value, bytes | bytearray):
                self._found.read_embedded(bytes(value))
            elif isinstance(value, str) and len(value) > 200:  # Protocol 2 writes bytes as text.
                self._found.read_embedded(value.encode("latin-1", "replace"))

    def find_class(self, module: str, name: str) -> Any:
        self._found.modules.add(module)
        if name in ("_make_function", "_create_code", "CodeType"):
            self._found.modules.add("<bytecode>")
        return InertArray if name == "NumpyArrayWrapper" else Inert

    def _build(self) -> None:
        pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]
        if not isinstance(self.stack[-1], InertArray):
            return
        array = self.stack[-1].state
        code, (size, _alignment, flags) = array["dtype"].arguments[0], array["dtype"].state[5:8]
        if flags & 1:  # It holds objects, which follow as a pickle of their own.
            Reader(self._file, self._found).survey()
            return
        left = math.prod(array["shape"]) * (size if size >= 0 else int(code[1:]))
        if array.get("numpy_array_alignment_bytes") is not None:
            left += int.from_bytes(self._file.read(1), "little")
        while left:
            if not (read := len(self._file.read(min(left, CHUNK)))):
                raise EOFError("it ends inside an array")
            left -= read

    dispatch[pickle.BUILD[0]] = _build


def _decompressed(path: Path, start: bytes) -> Any:
    """Opens a file in any of joblib's compressions."""
    if start.startswith(b"\x1f\x8b"):
        return gzip.open(path)
    if start.startswith(b"BZh"):
        return bz2.open(path)
    if start.startswith((b"\xfd7zXZ", b"\x5d\x00")):
        return lzma.open(path)
    if start.startswith(b"\x04\x22\x4d\x18"):
        import lz4.frame

        return lz4.frame.open(path)
    if start.startswith(b"\x78"):
        return io.BytesIO(zlib.decompress(path.read_bytes()))
    return path.open("rb")
