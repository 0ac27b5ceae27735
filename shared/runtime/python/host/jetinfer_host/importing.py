"""Makes a model's folder importable both as a script's folder and as a package.

Code and pickles can know one file, helper.py in the model "ranker", by several names:

    helper                    from a script
    ranker.helper             from a package
    jetinfer_model._.helper   which is what `from . import helper` asks for
    jetinfer_model.helper     which is what `from ..helper import x` asks for: shared code, or a version's top folder

Importing it once for each name would split its classes and its state. So each file has one real name, and Finder
makes the others aliases of that module. The real name is the plain one, as in a script, unless the file needs a
package around it or the plain name belongs to another module. Then it is the one in PACKAGE. `__main__` stands for
the entry file, whose own __name__ is never that, so its `if __name__ == "__main__"` block does not run.
"""

import ast
import builtins
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

PARENT = "jetinfer_model"
PACKAGE = PARENT + "._"
# Tells workers/jetinfer_model.py, one to a line, the entry file, the model's name and the names that are taken.
VARIABLE = "PYTHON_JETINFER_MODEL"
WORKERS = Path(__file__).parent.parent / "workers"
# Python has these before it looks in a script's folder.
UNSHADOWABLE = {*sys.builtin_module_names, "abc", "codecs", "encodings", "io", "os", "site", "stat"}
# Passing __package__ to one of these functions of importlib or pkgutil counts as a relative import.
TAKE_PACKAGE = ("import_module", "files", "get_data")


class Alias:
    """Loads a module that exists under another name."""

    def __init__(self, target: str) -> None:
        self._target = target

    def create_module(self, _spec: ModuleSpec) -> types.ModuleType:
        module = importlib.import_module(self._target)
        self._spec = getattr(module, "__spec__", None)
        return module

    def exec_module(self, module: types.ModuleType) -> None:
        # The import system has just given it the alias's spec.
        module.__spec__ = self._spec


class Finder:
    """Finds the folder's modules under each of their names. Creating one puts the folder on sys.path."""

    def __init__(self, path: Path, model: str) -> None:
        self._path, self._folder = path, path.parent
        self._names = {file.stem for file in self._folder.glob("*.py") if file.stem != "__init__"}
        self._names |= {entry.name for entry in self._folder.iterdir() if entry.is_dir()}
        self._aliases: dict[str, str] = {}
        # The folder's modules whose names belong to standard ones.
        self.taken: set[str] = set()
        self._runs_init = (self._folder / "__init__.py").is_file()
        # The model's name stands for the package, unless it means something else already.
        self._model = model.replace("-", "_")
        if not self._model.isidentifier() or self._model in self._names or _exists(self._model):
            self._model = ""
        imports = _imports(path)
        by_name = [name.split(".")[1:] for name in imports if name.split(".")[0] == self._model != ""]
        names_neighbour = any(rest and rest[0] in self._names for rest in by_name)
        if by_name and not names_neighbour and not self._runs_init:
            # It wants a library that it is named after, and must hear that the library is missing.
            self._model, by_name = "", []
        self._is_package = bool(by_name) or _needs_package(imports)
        if str(self._folder) not in sys.path:
            # In a package, `import tokenizers` means the library even beside a tokenizers.py.
            sys.path.insert(len(sys.path) if self._is_package else 0, str(self._folder))
        # A package model/ beside model.py takes the name, as it does from a script.
        displaced = (self._folder / path.stem / "__init__.py").exists()
        self.entry = f"{PACKAGE}.__entry__" if displaced else self._real_name(path.stem)

    def install(self) -> None:
        parent = sys.modules[PARENT] = types.ModuleType(PARENT)
        parent.__path__ = []
        parent.__spec__ = ModuleSpec(PARENT, None, is_package=True)
        sys.meta_path.insert(0, self)
        standard = {name for name in self._names & sys.stdlib_module_names if self._is_module(name)}
        if standard:
            # A worker would otherwise start by importing them from its working directory.
            os.environ["PYTHONSAFEPATH"] = "1"
        self.taken = {name for name in standard - UNSHADOWABLE if not self._has_plain_name(name)}
        if self.taken and not self._is_package:
            # They are imported through PACKAGE, whose __init__.py a script does not run.
            self._runs_init = False
            self._prefer_neighbours(self.taken)

    def find_spec(self, name: str, _path: Sequence[str] | None = None, _target: object = None) -> ModuleSpec | None:
        if name == PACKAGE:
            init = self._folder / "__init__.py"
            spec = importlib.util.spec_from_file_location(name, init) if self._runs_init else ModuleSpec(name, None)
            assert spec is not None
            spec.submodule_search_locations = [str(self._folder)]
            return spec
        if name == f"{PACKAGE}.__entry__":
            return importlib.util.spec_from_file_location(name, self._path)
        target = self._target(name)
        if target == name:
            return None
        found = self.find_spec(target) if target == PACKAGE else _find(target)
        if found is None:
            return None
        self._aliases[name] = target
        spec = ModuleSpec(name, Alias(target), origin=found.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = found.submodule_search_locations
        return spec

    def main_attribute(self, name: str) -> Any:
        """Is the __getattr__ of __main__, where a pickle looks for what its script defined."""
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.entry), name)

    def _target(self, name: str) -> str:
        """Returns the real name of a module, which for all but the folder's is the one given."""
        if name == self._model:
            return PACKAGE
        parent, _, last = name.rpartition(".")
        parent = self._aliases.get(parent, parent)
        if parent in (PARENT, PACKAGE) and last in self._names:
            return self._real_name(last)
        if parent:
            return f"{parent}.{last}"
        return self._real_name(name) if name in self._names and self._has_plain_name(name) else name

    def _real_name(self, name: str) -> str:
        if self._is_package or not self._has_plain_name(name) or _needs_package(_imports(self._folder / f"{name}.py")):
            return f"{PACKAGE}.{name}"
        return name

    def _has_plain_name(self, name: str) -> bool:
        """Reports whether `import name` leads into the folder."""
        if name in UNSHADOWABLE or importlib.machinery.FrozenImporter.find_spec(name):
            return False
        spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else PathFinder.find_spec(name)
        if spec is None:
            return False
        places = spec.submodule_search_locations or [spec.origin or ""]
        return any(Path(place).parent == self._folder for place in places)

    def _is_module(self, name: str) -> bool:
        return (self._folder / f"{name}.py").is_file() or (self._folder / name / "__init__.py").is_file()

    def _prefer_neighbours(self, taken: set[str]) -> None:
        """Gives the folder's files their neighbours, as in a script, where the host has imported a standard namesake.

        Libraries keep the standard module.
        """
        ordinary, inside = builtins.__import__, str(self._folder) + os.sep

        def scripts_import(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            top = name.partition(".")[0]
            if level == 0 and top in taken:
                importer = str((globals or {}).get("__file__"))
                if importer.startswith(inside) and importer != f"{inside}{top}.py":
                    module = ordinary(f"{PACKAGE}.{name}", globals, locals, fromlist or ("__name__",))
                    return module if fromlist else sys.modules[f"{PACKAGE}.{top}"]
            return ordinary(name, globals, locals, fromlist, level)

        builtins.__import__ = scripts_import
        for name in taken & sys.modules.keys():
            vars(sys.modules[name]).setdefault("__getattr__", _neighbours_attribute(name))


def _neighbours_attribute(module: str) -> Callable[[str], Any]:
    """Returns a __getattr__ for a standard module, in which a pickle looks for the classes of its namesake."""

    def attribute(name: str) -> Any:
        neighbour = sys.modules.get(f"{PACKAGE}.{module}")
        if name.startswith("__") or not hasattr(neighbour, name):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(neighbour, name)

    return attribute


def _exists(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def _find(name: str) -> ModuleSpec | None:
    """Imports the packages above a module, but not the module."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None) or ModuleSpec(name, None)
    return importlib.util.find_spec(name)


def _imports(path: Path) -> list[str]:
    """Lists the dotted names that a file imports. Relative ones start with a dot."""
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []  # Importing it says what is wrong.
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and _called_name(node) in TAKE_PACKAGE:
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            names += ["." for each in arguments if isinstance(each, ast.Name) and each.id == "__package__"]
    return names


def _called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _needs_package(imports: list[str]) -> bool:
    return any(name.startswith(".") for name in imports)


def import_model(path: Path, model: str) -> types.ModuleType:
    """Imports a model's entry file, and makes this process look as if that were its script."""
    finder = Finder(path, model)
    finder.install()
    sys.argv = [str(path)]
    sys.path.append(str(WORKERS))
    os.environ[VARIABLE] = "\n".join([str(path), model, *(finder.taken & sys.modules.keys())])
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__main__")
    # multiprocessing runs the module that the spec names in each worker that it spawns.
    vars(main).update(__file__=str(path), __spec__=ModuleSpec(PARENT, None), __getattr__=finder.main_attribute)
    module = importlib.import_module(finder.entry)
    # dill gives a script's functions this namespace as their globals.
    vars(main).update({name: value for name, value in vars(module).items() if not name.startswith("__")})
    return module


def resume(path: str, model: str) -> Finder:
    """Does in a worker what import_model did in its parent, short of importing anything."""
    for finder in sys.meta_path:
        if isinstance(finder, Finder):
            return finder
    finder = Finder(Path(path), model)
    finder.install()
    vars(sys.modules["__main__"]).setdefault("__getattr__", finder.main_attribute)
    return finder
