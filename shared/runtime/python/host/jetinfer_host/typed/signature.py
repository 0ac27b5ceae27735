"""Reads what a class takes and gives from the hints of its predict or predict_batch, without making an instance."""

import collections.abc as abc
import contextlib
import dataclasses
import inspect
import re
import typing
from collections.abc import Callable, Iterator
from typing import Any

from ..loading import ContractError
from . import nodes
from .arrays import NumberList, Numbers
from .columns import core, describe
from .declared import Info, Table, declared_field
from .hints import LISTS, Compiler, HintError, is_field_info, peel, resolve, union_members
from .nodes import Node
from .records import ABSENT, Anything, Field, Record, loaded, object_schema

SPECIAL = ("parameters", "progress", "state")
OUTPUT = "output"
GENERATORS = (abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)
OLD_FORM = (
    "predict(self, inputs) takes a dict of tensors, so model.yaml must declare inputs and outputs, each a list such as "
    "[{name: x, datatype: FP32, shape: [-1, 4]}]. Or give each input an argument with a type hint, as in "
    "`def predict(self, text: str) -> float`"
)


@dataclasses.dataclass
class Argument:
    """An input. For predict_batch, merge says how its rows become the argument: "list", "stack" or "same"."""

    field: Field
    merge: str = "same"
    # Gives the default where Python's own is a pydantic Field.
    default: Callable[[], Any] | None = None


class Signature:
    """config is the key "typed" of a load or a description: see typedConfig in package python."""

    def __init__(self, kind: Any, config: dict[str, Any]) -> None:
        self.batched = callable(getattr(kind, "predict_batch", None))
        self.method = "predict_batch" if self.batched else "predict"
        function = getattr(kind, self.method, None)
        if not callable(function):
            raise ContractError("class Model must have a method such as `def predict(self, text: str) -> float`")
        self._kind, self._inner = kind, inspect.unwrap(function)
        forms = (function, self._inner)
        self.is_async = any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in forms)
        self.generator = any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in forms)
        self.streaming: bool = config["streaming"]
        self._doc = inspect.getdoc(function) or ""
        self.reading, self.writing = Compiler(writing=False), Compiler(writing=True)

        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        if not isinstance(inspect.getattr_static(kind, self.method), staticmethod | classmethod):
            parameters = parameters[1:]
        self.special = [p.name for p in parameters if p.name in SPECIAL]
        self._check_delivery(config["sequences"])
        self.arguments: list[Argument] = []
        self.table: Table | None = None
        self.table_argument = ""
        self._read_arguments(parameters, config["inputs"] or [])

        # The fields of one return value, or of one thing that is yielded, and whether a record is spread over them.
        self.declared = bool(config["outputs"])
        with self._about("what it gives"):
            if self.declared:
                self.fields = [declared_field(info) for info in config["outputs"]]
                self.result: Node = Record(dict, self.fields, dict, extra=False)
            else:
                self.result = self._read_result(signature.return_annotation)
                record = self.result.inner if isinstance(self.result, nodes.Refined) else self.result
                spread = isinstance(record, Record) and record.fields and not issubclass(record.kind, tuple)
                self.fields = typing.cast(Record, record).fields if spread else [Field(OUTPUT, self.result)]
        self.spread = self.fields[0].node is not self.result

    @contextlib.contextmanager
    def _about(self, subject: str) -> Iterator[None]:
        try:
            yield
        except HintError as error:
            raise ContractError(f"{self.method}, {subject}: {error}") from None

    def _check_delivery(self, sequences: bool) -> None:
        if self.batched and (self.generator or self.streaming or sequences):
            raise ContractError("predict_batch cannot stream or keep state, since its rows belong to many callers")
        if self.streaming and not self.generator:
            raise ContractError("model.yaml has `streaming: true`, so predict must be a generator; yield each response")
        if "state" in self.special and not sequences:
            raise ContractError(
                "predict takes state, which only sequences have; add `sequence: {idle: 60s}` to model.yaml, "
                "or give the argument another name if it is an input"
            )

    def _resolve(self, hint: Any) -> Any:
        return resolve(hint, getattr(self._inner, "__globals__", {}), {"Model": self._kind, **_classes(self._kind)})

    def _read_arguments(self, parameters: list[inspect.Parameter], declared: list[Info]) -> None:
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        parameters = [p for p in parameters if p.name not in SPECIAL and p.kind not in variadic]
        old_form = not self.batched and [p.name for p in parameters] == ["inputs"]
        for parameter in parameters:
            with self._about(f'argument "{parameter.name}"'):
                if parameter.annotation is parameter.empty:
                    if old_form:
                        raise ContractError(OLD_FORM)
                    example = "list[str]" if self.batched else "str"
                    raise HintError(f"it needs a type hint, such as `{parameter.name}: {example}`")
                if parameter.kind is parameter.POSITIONAL_ONLY:
                    raise HintError("inputs are passed by name, so remove the / after it")
                hint = self._resolve(parameter.annotation)
                if peel(hint)[0] is loaded("pandas", "DataFrame"):
                    self._read_table(parameter.name, len(parameters), declared)
                    return
                argument = self._read_argument(parameter, hint, declared)
            node = argument.field.node
            if old_form and isinstance(node, nodes.Entries) and isinstance(node.value, Numbers):
                raise ContractError(OLD_FORM)
            self.arguments.append(argument)
        if self.batched and all(argument.merge == "same" for argument in self.arguments):
            raise ContractError("predict_batch needs an argument with an item for each row, such as `text: list[str]`")

    def _read_table(self, name: str, count: int, declared: list[Info]) -> None:
        if not self.batched or count > 1:
            raise HintError("a DataFrame must be the one input of predict_batch")
        if not declared:
            raise HintError(
                "model.yaml must name its columns: add `typed: true` and "
                "`inputs: [{name: age, datatype: INT64}, {name: city, datatype: BYTES}]`"
            )
        fields = [declared_field(info) for info in declared]
        self.table, self.table_argument = Table(fields), name
        for field in fields:
            field.node = field.node if field.node.nullable else nodes.Nullable(field.node)
            self.arguments.append(Argument(field))

    def _read_argument(self, parameter: inspect.Parameter, hint: Any, declared: list[Info]) -> Argument:
        default, more, make_default = parameter.default, [], None
        if is_field_info(default):
            info, more = default, [default]
            default = parameter.empty if info.is_required() else info.default
            make_default = None if info.is_required() else lambda: info.get_default(call_default_factory=True)
        merge, node = "same", None
        if self.batched:
            merge, node = self._read_rows(hint, more)
        if node is None:
            node = self.reading.compile(hint, *more)
            if default is None and not node.nullable:
                node = nodes.Nullable(node)
        elif default is not parameter.empty:
            default = ABSENT  # It is the default of a whole batch.
        for tensor in declared:
            if tensor["name"] == parameter.name and isinstance(node, Numbers):
                node = core(declared_field(tensor).node)
        required = default is parameter.empty
        described = _argument_doc(self._doc, parameter.name)
        field = Field(parameter.name, node, required, ABSENT if required else default, description=described)
        return Argument(field, merge, make_default)

    def _read_rows(self, hint: Any, more: list[Any]) -> tuple[str, Node | None]:
        """Returns the node of one row, if the hint is of something that has a row for each call."""
        inner, metadata = peel(hint)
        members = [member for member in union_members(inner) if member is not type(None)]
        if len(members) != 1:
            return "same", None
        inner, own = peel(members[0])
        metadata += own + more
        if (typing.get_origin(inner) or inner) in LISTS:
            return "list", self.reading.compile(next(iter(typing.get_args(inner)), Any), *metadata)
        if isinstance(array := core(self.reading.compile(inner, *metadata)), Numbers):
            return "stack", _row_of(array)
        return "same", None

    def _read_result(self, annotation: Any) -> Node:
        hint = Any if annotation is inspect.Signature.empty else self._resolve(annotation)
        inner, metadata = peel(hint)
        origin, first = typing.get_origin(inner) or inner, next(iter(typing.get_args(inner)), Any)
        if inner is Any or inner in (loaded("pandas", "DataFrame"), loaded("pandas", "Series")):
            return Anything()
        if origin in (GENERATORS if self.generator else LISTS if self.batched else ()):
            return self.writing.compile(first, *metadata)
        if self.generator:
            raise HintError("a generator's hint must say what it yields, such as Iterator[str]")
        if origin in GENERATORS and origin is not abc.Iterable:
            raise HintError("its hint is an iterator, but it has no yield; write `yield from` in place of `return`")
        node = self.writing.compile(hint)
        if not self.batched:
            return node
        if isinstance(array := core(node), Numbers):
            return _row_of(array)
        raise HintError("it must be a list or an array with an item for each row, such as list[float]")

    def gathered(self) -> list[Field]:
        """Returns the fields of a generator's one answer: texts are joined, and other values listed."""
        fields = []
        for field in self.fields:
            node, layout = field.node, field.node.layout
            if isinstance(core(node), nodes.Text):
                node = nodes.Text()
            elif layout.datatype != "BYTES" and layout.dims == () and not node.nullable:
                node = NumberList(node, list)
            else:
                node = nodes.Items(node, list)
            fields.append(Field(field.name, node))
        return fields

    def describe(self) -> dict[str, Any]:
        """Returns what package python reads as a description."""
        inputs, outputs = [argument.field for argument in self.arguments], self.fields
        docs = (inspect.cleandoc(vars(self._kind).get("__doc__") or ""), self._doc)
        references = [*self.reading.references.values(), *self.writing.references.values()]
        typed = {
            "doc": "\n\n".join(filter(None, docs)),
            "inputs": object_schema(inputs) | ({} if self.table else {"additionalProperties": False}),
            "defs": {reference.name: reference.target.schema() for reference in references},
            "table": self.table is not None,
        }
        description = {"typed": typed, "batched": self.batched, "inputs": [describe(f, True) for f in inputs]}
        description["async"] = self.is_async
        if self.table:
            description["inputs"] = [describe(f, True) | {"optional": not f.required} for f in inputs]
        if self.generator:
            typed["yields"] = object_schema(outputs)
        if self.generator and not self.streaming:
            description["yields"] = [describe(field, False) for field in outputs]
            outputs = self.gathered()
        typed["outputs"] = object_schema(outputs)
        return description | {"outputs": [describe(field, False) for field in outputs]}


def _classes(kind: type) -> dict[str, Any]:
    """A hint may name a class that is defined inside Model."""
    return {
        name: value
        for base in reversed(kind.__mro__)
        for name, value in vars(base).items()
        if type in type(value).__mro__
    }


def _row_of(array: Numbers) -> Numbers:
    if array.dims is not None and array.dims[:1] != (-1,):
        raise HintError(f"dimension 0 counts the rows of a batch, so the shape must be {(-1, *array.dims)}")
    return Numbers(array.dtype, None if array.dims is None else array.dims[1:])


def _argument_doc(doc: str, name: str) -> str:
    """Finds an argument in a docstring of Google's or Sphinx's style."""
    pattern = (
        rf"^(?:(?P<indent> +){name}(?: \(.*?\))?|:param (?:\S+ )?{name}): *(.*(?:\n(?(indent)(?P=indent)) +\S.*)*)"
    )
    found = re.search(pattern, doc, re.MULTILINE)
    return " ".join(found[2].split()) if found else ""
