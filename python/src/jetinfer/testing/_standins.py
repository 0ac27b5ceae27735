"""Makes what a test gives in place of a model look like one."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from .._values import Outputs
from ._callee import Callee, Runner

_METHODS = ("predict", "apredict", "stream", "astream")


def stand_in(name: str, given: Any) -> Any:
    """A loaded model, a client's model and a mock have all four methods, and are used as they are."""
    if all(callable(getattr(given, method, None)) for method in _METHODS):
        return given
    methods = [getattr(given, method, None) for method in _METHODS]
    answer, stream = methods[0] or methods[1], methods[2] or methods[3]
    if answer and stream:
        return _Pair(_Function(answer), _Function(stream))
    function = answer or stream or given
    if isinstance(given, type) or not callable(function):
        raise TypeError(f'the stand-in for "{name}" must be a function, or an object with predict or stream: {given!r}')
    return _Function(function)


class _Pair:
    def __init__(self, answer: Callee, stream: Callee) -> None:
        self.predict, self.apredict = answer.predict, answer.apredict
        self.stream, self.astream = stream.stream, stream.astream


class _Function(Callee):
    """Follows the rules for a typed model's method, except that nothing is checked or converted."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._runner = function, Runner()
        forms = (function, type(function).__call__)
        self._yields = any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in forms)
        self._is_async = any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in forms)

    def _answer(self, inputs: dict[str, Any]) -> Callable[[], Any]:
        async def gather() -> Outputs:
            return _gather([value async for value in self._function(**inputs)])

        if not self._yields:
            return lambda: self._function(**inputs)
        return gather if self._is_async else lambda: _gather(list(self._function(**inputs)))

    def _streams(self) -> bool:
        return self._yields

    def _responses(self, inputs: dict[str, Any]) -> Any:
        return self._function(**inputs)

    def _read(self, result: Any, *, streamed: bool) -> Outputs:
        return _outputs(result)


def _outputs(result: Any) -> Outputs:
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        result = dataclasses.asdict(result)
    elif hasattr(result, "model_dump"):
        result = result.model_dump(by_alias=True)
    return Outputs(result if isinstance(result, Mapping) else {"output": result})


def _gather(values: list[Any]) -> Outputs:
    columns: dict[str, list[Any]] = {}
    for value in values:
        for name, item in _outputs(value).items():
            columns.setdefault(name, []).append(item)
    gathered = Outputs(columns)
    for name, items in columns.items():
        if all(isinstance(item, str) for item in items):
            gathered[name] = "".join(items)
    return gathered
