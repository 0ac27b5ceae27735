"""Gives each loaded model the imports and the working directory that a process of its own would have.

The host sets up a whole process for one model: sys.path, a finder, __main__, and modules under plain names such as
`helper`, which another folder or the test may use for other files. A Scope holds that state. It is put in place while
the model is imported or called, and afterwards the test's own is put back.

Calls can overlap, in threads or coroutines. The scope that was entered last is then in place, and an import statement
in a model's file puts that model's scope in place for as long as it takes.
"""

import builtins
import contextlib
import os
import sys
import threading
import types
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from jetinfer_host import importing

from ._folder import ENTRY, Folder

_MAINS = ("__main__", "__mp_main__")
_VARIABLES = (importing.VARIABLE, "PYTHONSAFEPATH")

_lock = threading.RLock()
# The scopes that have been entered and not left. The last is in place.
_entered: list["Scope"] = []


class _Settings:
    """What the host changes in a process, other than its modules."""

    def __init__(self) -> None:
        self.cwd, self.argv, self.path = os.getcwd(), sys.argv, sys.path[:]
        self.finders = [finder for finder in sys.meta_path if _is_ours(finder)]
        self.variables = {name: os.environ.get(name) for name in _VARIABLES}

    def apply(self) -> None:
        """A library is imported once for all, so the finders and folders that it has added stay."""
        os.chdir(self.cwd)
        sys.argv = self.argv
        sys.path[:] = self.path + [entry for entry in sys.path if _is_installed(entry) and entry not in self.path]
        sys.meta_path[:] = self.finders + [finder for finder in sys.meta_path if not _is_ours(finder)]
        for name, value in self.variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class _SharedCode:
    """Finds `..common` and `models.common` beside the model's folder. A push would have copied it into the folder."""

    def __init__(self, models: Path) -> None:
        self._models = models

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> ModuleSpec | None:
        if name == self._models.name and name not in sys.stdlib_module_names and not PathFinder.find_spec(name):
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [f"{self._models}{os.sep}"]
            return spec
        parent, _, rest = name.partition(".")
        if parent != importing.PARENT or name.startswith(f"{importing.PACKAGE}."):
            return None
        return ModuleSpec(name, importing.Alias(rest))  # type: ignore[arg-type]


def _is_ours(finder: object) -> bool:
    return isinstance(finder, importing.Finder | _SharedCode)


class Scope:
    """The imports of one loaded model."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._roots = (f"{folder.dir}{os.sep}", f"{folder.top.parent}{os.sep}")
        self._modules: dict[str, types.ModuleType] = {}
        # The top-level names that mean something else in here, if the test has imported them too.
        self._names = {importing.PARENT, *_MAINS}
        self._names |= {path.stem for path in folder.dir.iterdir() if _is_code(path) and not _is_library(path.stem)}
        self._settings: _Settings | None = None
        # The host replaces __import__ for a folder whose files are named like standard modules.
        self.importer: Any = None

    def import_model(self, entry_file: str = ENTRY) -> types.ModuleType:
        """Imports the entry file. The scope must have been entered."""
        folder = self._folder
        with _lock:
            os.chdir(folder.dir)
            # pytest puts the folder of each test file on the path, and so those of other models.
            sys.path[:] = [entry for entry in sys.path if entry and not Path(entry, ENTRY).exists()]
            sys.path.append(str(folder.top.parent))
            sys.meta_path.insert(0, _SharedCode(folder.top.parent))
            ours = builtins.__import__
            builtins.__import__ = getattr(ours, "ordinary", ours)
            try:
                return importing.import_model(folder.dir / entry_file, folder.name)
            finally:
                self.importer, builtins.__import__ = builtins.__import__, ours

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with _switching():
            _entered.append(self)
        try:
            yield
        finally:
            with _switching():
                del _entered[len(_entered) - 1 - _entered[::-1].index(self)]

    def holds(self, namespace: dict[str, Any]) -> bool:
        """Reports whether these are the globals of one of the folder's files, or of its copy of shared code."""
        if str(namespace.get("__file__")).startswith(self._roots[0]) and not _is_installed(namespace["__file__"]):
            return True
        module = self._modules.get(namespace.get("__name__", ""))
        return module is not None and vars(module) is namespace

    def put_in_place(self) -> None:
        self._outer = _Settings()
        self._hidden = _take_modules(self._names)
        self._known = set(sys.modules)
        sys.modules.update(self._modules)
        if self._settings is not None:
            self._settings.apply()

    def take_away(self) -> None:
        for name in set(sys.modules) - self._known:
            if "." not in name and self._is_own(sys.modules.get(name)):
                self._names.add(name)
        self._modules = _take_modules(self._names)
        sys.modules.update(self._hidden)
        self._settings = _Settings()
        self._outer.apply()

    def _is_own(self, module: object) -> bool:
        return any(place.startswith(self._roots) and not _is_installed(place) for place in _places(module))


@contextlib.contextmanager
def _switching() -> Iterator[None]:
    """Surrounds a change of _entered."""
    with _lock:
        before = _entered[-1] if _entered else None
        yield
        after = _entered[-1] if _entered else None
        if before is after:
            return
        if before is None:
            builtins.__import__ = _Importer(builtins.__import__)
        else:
            before.take_away()
        if after is not None:
            after.put_in_place()
        elif isinstance(builtins.__import__, _Importer):
            builtins.__import__ = builtins.__import__.ordinary


class _Importer:
    """Runs import statements while any scope is entered. One in a model's file holds the lock, so no scope changes."""

    def __init__(self, ordinary: Any) -> None:
        self.ordinary = ordinary

    def __call__(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        for scope in _entered[::-1]:
            if scope.holds(globals or {}):
                with _lock, scope.entered():
                    return (scope.importer or self.ordinary)(name, globals, locals, fromlist, level)
        return self.ordinary(name, globals, locals, fromlist, level)


def _take_modules(names: set[str]) -> dict[str, types.ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}


def _is_code(path: Path) -> bool:
    return path.suffix == ".py" or (path.name.isidentifier() and any(path.glob("*.py")))


def _is_library(name: str) -> bool:
    """A library must not be imported twice, so it keeps its name from a file of the folder."""
    return name in sys.stdlib_module_names or any(map(_is_installed, _places(sys.modules.get(name))))


def _is_installed(place: str) -> bool:
    return "-packages" + os.sep in place or place.startswith(os.path.dirname(os.__file__) + os.sep)


def _places(module: object) -> list[str]:
    spec: ModuleSpec | None = getattr(module, "__spec__", None)
    return [] if spec is None else list(spec.submodule_search_locations or [spec.origin or ""])
