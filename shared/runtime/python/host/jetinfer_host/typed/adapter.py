"""Wraps a typed model in an object whose predict takes and gives a dict of arrays."""

import contextlib
import inspect
import types
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..outputs import OutputError
from ..wire import Array
from . import files, nodes
from .columns import Dumped, Reader, Writer, dump
from .declared import declared_rows
from .nodes import Mismatch
from .records import ABSENT, Anything, loaded, refusal
from .signature import Signature

Inputs = dict[str, Array]
Outputs = dict[str, Any]
# The keyword arguments of one call of the model's method.
Arguments = dict[str, Any]
# What is counted for each gathered value besides its text.
ITEM_SIZE = 32


def adapt(model: Any, config: dict[str, Any]) -> Any:
    """Returns an object with predict, with stream for a generator that may also be gathered, and with the model's load
    and unload. Each is async, and takes parameters, progress and state, as the model's own method does."""
    signature = Signature(type(model), config)
    if signature.reading.has_uploads:
        files.sweep()
    calls = Calls(model, signature, config)
    names = ("inputs", *signature.special)
    shown = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])
    predict, stream = _async_methods(calls) if signature.is_async else _plain_methods(calls)
    predict.__signature__ = stream.__signature__ = shown
    methods = {name: getattr(model, name) for name in ("load", "unload") if hasattr(model, name)}
    if signature.streaming:
        return types.SimpleNamespace(**methods, predict=stream)
    return types.SimpleNamespace(**methods, predict=predict, **({"stream": stream} if signature.generator else {}))


def _plain_methods(calls: "Calls") -> tuple[Any, Any]:
    method, generator = calls.method, calls.signature.generator

    def predict(inputs: Inputs, **special: Any) -> Outputs:
        with Request(calls, inputs, special) as request:
            for call, arguments in enumerate(request.arguments):
                if not generator:
                    request.add(call, method(**arguments))
                    continue
                gathering = Gathering(calls)
                with contextlib.closing(method(**arguments)) as values:
                    for value in _yielded(values):
                        gathering.add(value)
                request.written[call] = gathering.finish()
            return request.outputs()

    def stream(inputs: Inputs, **special: Any) -> Iterator[Outputs]:
        with Request(calls, inputs, special) as request, contextlib.closing(method(**request.only())) as values:
            for value in _yielded(values):
                yield calls.tensors([calls.write(value)], calls.response_writers)

    return predict, stream


def _yielded(values: Any) -> Iterator[Any]:
    if (yield from values) is not None:
        raise OutputError("a generator must yield its values, not return them")


def _async_methods(calls: "Calls") -> tuple[Any, Any]:
    import asyncio

    method, generator = calls.method, calls.signature.generator
    # The host counts requests. One with many rows makes a call for each, and all of those count too.
    places = asyncio.Semaphore(calls.concurrency)

    async def run(request: Request, pending: Iterator[tuple[int, Arguments]]) -> None:
        for call, arguments in pending:
            async with places:
                if not generator:
                    request.add(call, await method(**arguments))
                    continue
                gathering = Gathering(calls)
                async with contextlib.aclosing(method(**arguments)) as values:
                    async for value in values:
                        gathering.add(value)
                request.written[call] = gathering.finish()

    async def predict(inputs: Inputs, **special: Any) -> Outputs:
        with Request(calls, inputs, special) as request:
            pending = enumerate(request.arguments)
            count = 1 if "state" in special else min(len(request.arguments), calls.concurrency)
            if count <= 1:
                await run(request, pending)
                return request.outputs()
            workers = [asyncio.ensure_future(run(request, pending)) for _ in range(count)]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.wait(workers)
            return request.outputs()

    async def stream(inputs: Inputs, **special: Any) -> AsyncIterator[Outputs]:
        with Request(calls, inputs, special) as request:
            async with contextlib.aclosing(method(**request.only())) as values:
                async for value in values:
                    yield calls.tensors([calls.write(value)], calls.response_writers)

    return predict, stream


class Calls:
    """What all requests of one model share: its method, and the converters that were compiled for it."""

    def __init__(self, model: Any, signature: Signature, config: dict[str, Any]) -> None:
        self.signature, self.method = signature, getattr(model, signature.method)
        self.concurrency: int = config["concurrency"]
        self.max_reply: int = config["max_reply"]
        self.readers = [Reader(argument.field) for argument in signature.arguments]
        self.defaults = {a.field.name: a.default for a in signature.arguments if a.default}
        self.answer_fields = signature.gathered() if signature.generator else signature.fields
        self.writers = [Writer(field.name, field.node.layout) for field in self.answer_fields]
        self.response_writers = [Writer(field.name, field.node.layout) for field in signature.fields]
        self._write = self._write_declared if signature.declared else signature.result.write
        self.place = () if signature.spread else (signature.fields[0].name,)

    def write(self, value: Any) -> Any:
        """Checks one row's result. If it is spread over the outputs, this gives a dict of them."""
        try:
            return self._write(value)
        except Mismatch as failure:
            raise failure.within(*self.place) from None
        except RecursionError:
            raise Mismatch("it contains itself, or is nested too deep", *self.place) from None

    def _write_declared(self, value: Any) -> Any:
        first, *others = self.signature.fields
        if not isinstance(value, Mapping) and hasattr(value, first.name) and not hasattr(value, "dtype"):
            value = Anything().write(value)
        if not others and not (isinstance(value, Mapping) and first.name in value):
            value = {first.name: value}
        return self.signature.result.write(value)

    def tensors(self, rows: list[Any], writers: list[Writer]) -> Outputs:
        if not self.signature.spread:
            return {writers[0].name: writers[0].write(rows)}
        return {writer.name: writer.write([row.get(writer.name, ABSENT) for row in rows]) for writer in writers}


class Request:
    """The rows of one run. It holds their uploads, and turns a result that does not fit into an OutputError."""

    def __init__(self, calls: Calls, inputs: Inputs, special: dict[str, Any]) -> None:
        self._calls, self._inputs, self._special = calls, inputs, special
        self._uploads = files.Uploads() if calls.signature.reading.has_uploads else None
        self._rows = len(next(iter(inputs.values()))) if inputs else 1
        # For each call of predict_batch, the rows that it has.
        self._groups: list[Any] = []
        self.arguments: list[Arguments] = []
        self.written: list[Any] = [None] * self._rows

    def __enter__(self) -> "Request":
        try:
            if self._uploads:
                files.uploads.set(self._uploads)
            self.arguments = self._read() if self._rows else []
        except BaseException as error:
            self.__exit__(None, None, None)
            if isinstance(error, Mismatch):
                raise ValueError(error.describe("input")) from None
            raise
        for name, default in self._calls.defaults.items():
            for arguments in self.arguments:
                if name not in arguments:
                    arguments[name] = default()
        if self._special:
            self._add_special()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._uploads:
            self._uploads.close()
        if error is None:
            return
        signature = self._calls.signature
        if isinstance(error, Mismatch):
            raise OutputError(f"{signature.method} gave a wrong value for {error.describe('output')}") from None
        # This is a ValueError, but a result that pydantic refuses to build is not the caller's mistake.
        if isinstance(error, loaded("pydantic_core", "ValidationError")):
            invalid: Any = error
            if invalid.title in signature.writing.models - signature.reading.models:
                problem = refusal(invalid).describe("field")
                raise OutputError(f"{signature.method} made a wrong {invalid.title}: {problem}") from error

    def _read(self) -> list[Arguments]:
        signature, rows = self._calls.signature, self._rows
        if signature.table:
            self._groups = [range(rows)]
            return [{signature.table_argument: signature.table.frame(self._inputs, rows)}]
        columns = {r.name: r.read(self._inputs.get(r.name), rows) for r in self._calls.readers}
        if signature.batched:
            return self._merge(columns)
        return [{name: c[row] for name, c in columns.items() if c[row] is not ABSENT} for row in range(rows)]

    def _merge(self, columns: dict[str, list[Any]]) -> list[Arguments]:
        """Rows share a call if they leave out the same inputs, stack, and agree on what is not given for each row."""
        arguments, keys = self._calls.signature.arguments, []
        for argument in arguments:
            column, tensor = columns[argument.field.name], self._inputs.get(argument.field.name)
            if tensor is None:
                continue
            if argument.merge == "same":
                keys.append(tensor.tolist() if tensor.dtype.kind == "O" else [row.tobytes() for row in tensor])
            elif argument.merge == "stack" and tensor.dtype.kind == "O":
                keys.append([getattr(value, "shape", None) for value in column])
            elif not argument.field.required:
                keys.append([value is ABSENT for value in column])
        groups: dict[Any, list[int]] = {}
        for row, key in enumerate(zip(*keys, strict=True)):
            groups.setdefault(key, []).append(row)
        self._groups = list(groups.values()) if len(groups) > 1 else [range(self._rows)]
        merged = []
        for group in self._groups:
            call = {}
            for argument in arguments:
                column = columns[argument.field.name]
                values = column if len(group) == self._rows else [column[row] for row in group]
                if values[0] is not ABSENT:
                    stacked = np.stack(values) if argument.merge == "stack" else values
                    call[argument.field.name] = values[0] if argument.merge == "same" else stacked
            merged.append(call)
        return merged

    def _add_special(self) -> None:
        report, count = self._special.get("progress"), len(self.arguments)
        shares, total = [0.0] * count, 0.0

        def part(call: int, report: Callable[[float], None]) -> Callable[[float], None]:
            def progress(share: float) -> None:
                nonlocal total
                if (share := min(max(float(share), 0.0), 1.0)) >= 0:  # Not NaN.
                    total, shares[call] = total + share - shares[call], share
                    report(total / count)

            return progress

        for call, arguments in enumerate(self.arguments):
            arguments |= self._special
            if report and count > 1:
                arguments["progress"] = part(call, report)

    def only(self) -> Arguments:
        if len(self.arguments) != 1:
            raise ValueError(f"a stream answers one call, but the request has {self._rows}; send one object")
        return self.arguments[0]

    def add(self, call: int, result: Any) -> None:
        """Takes what one call has returned."""
        calls = self._calls
        if not calls.signature.batched:
            self.written[call] = calls.write(result)
            return
        if calls.signature.declared:
            result = declared_rows(result, [field.name for field in calls.signature.fields])
        elif isinstance(result, loaded("pandas", "DataFrame")):
            result = result.to_dict("records")
        if not (isinstance(result, np.ndarray) and result.ndim > 1):
            result = nodes.sequence(result)
        group = self._groups[call]
        if len(result) != len(group):
            raise OutputError(f"predict_batch was given {len(group)} rows, but returned {len(result)}")
        for row, value in zip(group, result, strict=True):
            self.written[row] = calls.write(value)

    def outputs(self) -> Outputs:
        if not self._rows:
            layouts = {field.name: field.node.layout for field in self._calls.answer_fields}
            return {name: np.empty((0, *(max(size, 0) for size in x.dims or ())), bool) for name, x in layouts.items()}
        return self._calls.tensors(self.written, self._calls.writers)


class Gathering:
    """Makes one answer of what a generator yields."""

    def __init__(self, calls: Calls) -> None:
        self._calls, self._size = calls, 0
        self._parts: list[list[Any]] = [[] for _ in calls.answer_fields]

    def add(self, value: Any) -> None:
        calls = self._calls
        written = calls.write(value)
        for field, parts in zip(calls.answer_fields, self._parts, strict=True):
            item = written.get(field.name, ABSENT) if calls.signature.spread else written
            content_type = field.node.layout.content_type
            if item is ABSENT or (item is None and content_type == nodes.TEXT):
                continue
            parts.append(dump(item) if content_type == nodes.JSON else item)
            self._size += ITEM_SIZE + (len(parts[-1]) if content_type else 0)
        if self._size > calls.max_reply:
            raise OutputError(f"predict has yielded more than the {calls.max_reply} bytes of one answer; stream it")

    def finish(self) -> Any:
        values: dict[str, Any] = {}
        for field, parts in zip(self._calls.answer_fields, self._parts, strict=True):
            if field.node.layout.content_type == nodes.JSON:
                values[field.name] = Dumped(f"[{','.join(parts)}]")
            else:
                values[field.name] = "".join(parts) if field.node.layout.content_type else field.node.write(parts)
        return values if self._calls.signature.spread else values[self._calls.answer_fields[0].name]
