"""Finds the classes that a pickle names in the .py files beside it.

A class in an imported module is saved under that module's name, and is imported again. One in the training script
itself is saved under `__main__`, with no word of the file. Importing that script would often train the model again, so
only the class is run, with the statements that it depends on.
"""

import ast
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jetinfer_host.loading import ContractError

DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def install(folder: Path, saved: str) -> None:
    """Makes the folder's code available to whatever loads a pickle next."""
    # MLflow keeps a model's code in code/. Both come last, so that a script named xgboost.py hides nothing.
    sys.path += [
        str(path) for path in dict.fromkeys((folder, (folder / saved).parent, (folder / saved).parent / "code"))
    ]
    main = types.ModuleType("__main__")
    done: set[tuple[Path, int]] = set()

    def find(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        path, statements = _definition(folder, name, saved)
        vars(main)["__file__"] = str(path)
        for place, statement in statements:
            if (path, place) not in done:
                done.add((path, place))
                exec(compile(ast.Module([statement], []), path, "exec", _flags(statements)), vars(main))
        return vars(main)[name]

    # The host's own script must outlive its place in sys.modules.
    vars(main).update(__getattr__=find, __host__=sys.modules["__main__"])
    sys.modules["__main__"] = main


class Unknown(ContractError, AttributeError):
    """No file defines a name. It is an AttributeError for libraries that only ask whether `__main__` has it."""


def _flags(statements: list[tuple[int, ast.stmt]]) -> int:
    import __future__

    return __future__.annotations.compiler_flag if any(_is_future(statement) for _, statement in statements) else 0


def _is_future(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _definition(folder: Path, name: str, saved: str) -> tuple[Path, list[tuple[int, ast.stmt]]]:
    found = {}
    for path in sorted({*folder.glob("*.py"), *(folder / saved).parent.glob("*.py")}):
        try:
            body = list(_top_level(ast.parse(path.read_bytes(), path).body))
        except SyntaxError:
            continue
        if any(isinstance(statement, DEFINITIONS) and statement.name == name for statement in body):
            found[path] = _needed(body, name)
    if not found:
        raise Unknown(
            f"{saved} needs {name}, which the script that saved it defined; "
            f"put that script, or any .py file that defines {name}, in the model's folder"
        )
    if len({tuple(ast.dump(statement) for _, statement in each) for each in found.values()}) > 1:
        files = " and ".join(path.name for path in found)
        raise Unknown(f"{saved} needs {name}, which {files} define differently; keep only the one that trained it")
    return next(iter(found.items()))


def _top_level(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.If) and "__name__" in _read(statement.test):
            yield from statement.body
        else:
            yield statement


def _needed(body: list[ast.stmt], name: str) -> list[tuple[int, ast.stmt]]:
    """Returns the statements that make or change a name, and those that they need in turn."""
    functions = {statement.name: statement for statement in body if isinstance(statement, ast.FunctionDef)}
    imports = [statement for statement in body if isinstance(statement, ast.Import | ast.ImportFrom)]
    imported = {each for statement in imports for each in _bound(statement)}
    writes = [_bound(statement) | (_changed(statement, functions) - imported) for statement in body]
    names, places = {name, "*"}, {place for place, statement in enumerate(body) if _is_future(statement)}
    while more := {place for place, written in enumerate(writes) if written & names} - places:
        places |= more
        names = names.union(*(_read(body[place]) for place in more))
    return [(place, body[place]) for place in sorted(places)]


def _read(node: ast.AST) -> set[str]:
    """Returns the global names that code may read. A function's own X is not the script's."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    names: set[str] = set().union(*map(_read, ast.iter_child_nodes(node)))
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        own = own.union(*map(_bound, node.body)) if isinstance(node, ast.FunctionDef) else own
        return (names - own) | _read(node.args) | _globals(node)
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        own = set().union(*(_bound(each.target) for each in node.generators))
        return (names - own) | _read(node.generators[0].iter)
    return names


def _globals(node: ast.AST) -> set[str]:
    return {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}


def _bound(node: ast.AST) -> set[str]:
    if isinstance(node, DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    if isinstance(node, ast.comprehension):
        return set()
    return set().union(*map(_bound, ast.iter_child_nodes(node)))


def _changed(statement: ast.stmt, functions: dict[str, ast.FunctionDef]) -> set[str]:
    """Returns what a statement may change in place: `a[k] = v`, `a.add(v)`, or `fill(a)` for a function of the file."""
    names: set[str] = set()
    for node in () if isinstance(statement, DEFINITIONS) else ast.walk(statement):
        if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            names |= _root(node)
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            if isinstance(call.func, ast.Attribute):
                names |= _root(call.func)
            elif isinstance(call.func, ast.Name) and (function := functions.get(call.func.id)):
                inside = set().union(*(_changed(each, {}) for each in function.body)) & _read(function)
                names = names.union(inside, _globals(function), *map(_root, call.args))
    return names


def _root(node: ast.expr) -> set[str]:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()
