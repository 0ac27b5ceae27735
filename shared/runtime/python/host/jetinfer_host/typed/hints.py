"""Turns type hints into nodes."""

import collections.abc as abc
import dataclasses
import datetime
import decimal
import enum
import io
import os
import re
import sys
import types
import typing
import uuid
from pathlib import PurePath
from typing import Any

import numpy as np

from ..wire import MAX_RANK
from . import files, nodes
from .arrays import NAMES, NumberList, Numbers
from .nodes import Node
from .records import ABSENT, Adapted, Anything, Field, Record, Serialized, literal, loaded, validator

SUPPORTED = (
    "str, int, float, bool, bytes, Path, PIL's Image, numpy arrays, Literal, Enum, X | None, list, tuple, dict, "
    "TypedDict, dataclasses and pydantic models"
)
MEDIA_TYPE = re.compile(r"(application|audio|font|image|model|text|video)/[\w.+*-]{1,100}(; ?[\w-]{1,20}=[\w-]{1,40})?")
SCALARS = {str: nodes.Text, int: nodes.Integer, float: nodes.Float, bool: nodes.Boolean}
LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
NOTES = ("description", "title", "examples", "pattern", "multiple_of", *nodes.BOUNDS, *nodes.LENGTHS)
# What only pydantic can check or do.
PYDANTIC_NOTES = ("pattern", "multiple_of", "allow_inf_nan", "strip_whitespace", "to_lower", "to_upper", "func")


def _zoned(parse: Any) -> Any:
    """Python 3.10 does not read the Z that most clients write for UTC."""
    return lambda text: parse(re.sub("Z$", "+00:00", text))


SPELLED: dict[Any, tuple[str, Any, Any]] = {
    datetime.datetime: ("date-time", _zoned(datetime.datetime.fromisoformat), datetime.datetime.isoformat),
    datetime.date: ("date", datetime.date.fromisoformat, datetime.date.isoformat),
    datetime.time: ("time", _zoned(datetime.time.fromisoformat), datetime.time.isoformat),
    uuid.UUID: ("uuid", uuid.UUID, str),
    decimal.Decimal: ("decimal", decimal.Decimal, str),
}


class HintError(Exception):
    """A hint cannot be served."""


def resolve(hint: Any, module: dict[str, Any], scope: dict[str, Any]) -> Any:
    """Evaluates one hint that may be, or hold, text."""
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    try:
        return typing.get_type_hints(holder, module, scope, include_extras=True)["hint"]
    except Exception as error:
        raise _unresolved(error) from None


def _unresolved(error: Exception) -> HintError:
    advice = "; import it outside `if TYPE_CHECKING`" if isinstance(error, NameError) else ""
    return HintError(f"its hint cannot be evaluated: {error}{advice}")


def _is_alias(hint: Any) -> bool:
    return type(hint).__name__ == "TypeAliasType"


def peel(hint: Any) -> tuple[Any, list[Any]]:
    """Returns the type itself, and what Annotated and qualifiers such as NotRequired say about it."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        inner, metadata = peel(arguments[0])
        return inner, [*metadata, *arguments[1:]]
    if getattr(origin, "_name", "") in ("Required", "NotRequired", "ReadOnly", "Final"):
        inner, metadata = peel(arguments[0])
        return inner, [*metadata, origin]
    if _is_alias(origin):
        return peel(origin.__value__[arguments])
    if hasattr(hint, "__supertype__"):
        return peel(hint.__supertype__)
    return hint, []


def union_members(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def is_field_info(value: Any) -> bool:
    return isinstance(value, loaded("pydantic.fields", "FieldInfo"))


class Compiler:
    """Compiles the hints of one side of a model: those of what it takes, or, if writing, of what it gives."""

    def __init__(self, writing: bool) -> None:
        self.writing = writing
        # The types that contain themselves, and the names of all pydantic models.
        self.references: dict[Any, nodes.Reference] = {}
        self.models: set[str] = set()
        self.has_uploads = False
        self._open: list[Any] = []

    def compile(self, hint: Any, *more: Any, validated: bool = False) -> Node:
        """more is further metadata. validated means that a pydantic model around the value will check it."""
        hint, metadata = peel(hint)
        metadata += more
        metadata += [inner for item in metadata if is_field_info(item) for inner in item.metadata]
        members = [member for member in union_members(hint) if member is not type(None)]
        if members and len(members) < len(union_members(hint)):
            # What is said of "X | None" is about X.
            rest = members[0] if len(members) == 1 else typing.Union[tuple(members)]  # noqa: UP007 - made at run time
            inner = self.compile(rest, *metadata, validated=validated)
            return inner if inner.nullable else nodes.Nullable(inner)
        node = self._bare(hint, metadata, validated)
        notes, validate = _notes(metadata), None
        checks = [item for item in metadata if not is_field_info(item) and _needs_pydantic(item)]
        if checks and not validated and not self.writing:
            from pydantic import TypeAdapter

            base = hint if hint in SCALARS else Any
            validate = validator(TypeAdapter(typing.Annotated[(base, *checks)]))
        return nodes.Refined(node, notes, validate) if notes or validate else node

    def _bare(self, hint: Any, metadata: list[Any], validated: bool) -> Node:
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is Any or hint is object or isinstance(hint, typing.TypeVar):
            return Anything()
        if hint is None or hint is type(None):
            return nodes.Null()
        if origin in (typing.Union, types.UnionType):
            return nodes.Either([self.compile(member, validated=validated) for member in arguments])
        if getattr(origin, "_name", "") == "Literal":
            return _choice(list(arguments))
        if _is_alias(hint):
            return self._named(hint, lambda: self.compile(hint.__value__, validated=validated))
        if isinstance(origin, types.ModuleType) and origin.__name__ == "PIL.Image":
            origin = origin.Image  # `from PIL import Image` gives the module, which is what people then write.
        if not isinstance(origin, type):
            raise HintError(f"{hint!r} is not a type")
        return (
            _simple(origin)
            or self._file(origin, metadata)
            or _array(origin, arguments, metadata)
            or self._container(origin, arguments, validated)
            or self._named(origin, lambda: self._class(origin))
        )

    def _file(self, kind: type, metadata: list[Any]) -> Node | None:
        declared = next((item for item in metadata if isinstance(item, str) and MEDIA_TYPE.fullmatch(item)), "")
        if declared in (nodes.JSON, nodes.TEXT):
            # Those two mark a tensor as holding values, so a file is spelled otherwise.
            declared = declared.partition(";")[0] + ";charset=utf-8"
        if kind is bytes:
            return files.Binary(declared or files.ANY)
        if issubclass(kind, PurePath) or kind is os.PathLike:
            self.has_uploads = True
            return files.Stored(declared or files.ANY)
        if not issubclass(kind, loaded("PIL.Image", "Image")):
            return None
        picture = files.Picture(declared or ("image/png" if self.writing else "image/*"))
        if self.writing and not picture.format:
            raise HintError(f"Pillow cannot write {declared}")
        return picture

    def _container(self, kind: type, arguments: tuple[Any, ...], validated: bool) -> Node | None:
        def inner(place: int) -> Node:
            return self.compile(arguments[place] if arguments else Any, validated=validated)

        if kind is tuple and arguments and arguments[-1] is not Ellipsis:
            return nodes.Fixed([inner(place) for place in range(len(arguments))])
        if kind in (*LISTS, tuple, set, frozenset):
            item, container = inner(0), list if kind in LISTS else kind
            numeric = item.layout.datatype != "BYTES" and item.layout.dims == () and not item.nullable
            return NumberList(item, container) if numeric else nodes.Items(item, container)
        if kind in (dict, abc.Mapping, abc.MutableMapping):
            key = inner(0)
            if key.layout not in (nodes.Text.layout, nodes.Integer.layout) and not isinstance(key, Anything):
                raise HintError("the keys of a dict must be str or int")
            return nodes.Entries(key, inner(1))
        return None

    def _named(self, kind: Any, build: abc.Callable[[], Node]) -> Node:
        if kind in self._open:
            # A type's schema differs between the two sides, and two types may share a name.
            name = kind.__name__ + ("Output" if self.writing else "")
            if any(reference.name == name for reference in self.references.values()):
                name += str(len(self.references))
            return self.references.setdefault(kind, nodes.Reference(name))
        self._open.append(kind)
        node = build()
        self._open.pop()
        if kind in self.references:
            self.references[kind].target = node
        return node

    def _class(self, kind: Any) -> Node:
        if issubclass(kind, loaded("pydantic.main", "BaseModel")):
            return self._pydantic(kind)
        if issubclass(kind, dict) and hasattr(kind, "__total__"):
            fields = []
            for name, hint in _hints(kind).items():
                # With postponed hints, the class itself has not seen these qualifiers.
                said = {getattr(item, "_name", "") for item in peel(hint)[1]}
                required = "Required" in said or ("NotRequired" not in said and name in kind.__required_keys__)
                fields.append(Field(name, self._field(kind, name, hint), required))
            return Record(kind, fields, dict, extra=False)
        if dataclasses.is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
            return self._constructed(kind)
        if "pydantic" in sys.modules and not issubclass(kind, io.IOBase):
            return self._adapted(kind)
        raise _unsupported(kind)

    def _field(self, kind: type, name: str, hint: Any, *more: Any, validated: bool = False) -> Node:
        try:
            return self.compile(hint, *more, validated=validated)
        except HintError as error:
            raise HintError(f"in {kind.__name__}.{name}, {error}") from None

    def _constructed(self, kind: Any) -> Node:
        hints = _hints(kind)
        if issubclass(kind, tuple):
            defaults = {name: kind._field_defaults.get(name, ABSENT) for name in kind._fields}
        else:
            defaults = {f.name: _default(f) for f in dataclasses.fields(kind) if f.init or self.writing}
        fields = []
        for name, default in defaults.items():
            more = [default] if is_field_info(default) else []
            node = self._field(kind, name, hints.get(name, Any), *more)
            if default is None and not node.nullable:
                node = nodes.Nullable(node)
            required = self.writing or default is ABSENT or (bool(more) and default.is_required())
            fields.append(Field(name, node, required, ABSENT if self.writing else default))
        return Record(kind, fields, lambda values: kind(**values), extra=False)

    def _pydantic(self, kind: Any) -> Node:
        if not hasattr(kind, "model_fields"):
            raise HintError(f"{kind.__name__} is a model of pydantic 1; require pydantic>=2")
        try:
            kind.model_rebuild()
        except Exception as error:
            raise _unresolved(error) from None
        self.models.add(kind.__name__)
        decorators = kind.__pydantic_decorators__
        if kind.__pydantic_root_model__:
            return _Root(kind, self._field(kind, "root", kind.model_fields["root"].annotation, validated=True))
        extra = kind.model_config.get("extra")
        if self.writing and (decorators.model_serializers or extra == "allow"):
            return self._adapted(kind)
        fields, serialized = [], set()
        written = {name for serializer in decorators.field_serializers.values() for name in serializer.info.fields}
        for name, info in kind.model_fields.items():
            key = _key(name, info.serialization_alias if self.writing else info.validation_alias)
            if self.writing and info.exclude:
                continue
            if self.writing and (written & {name, "*"} or any("Serializer" in type(m).__name__ for m in info.metadata)):
                serialized.add(name)
                fields.append(Field(key, Anything(), attribute=name))
                continue
            node = self._field(kind, name, info.annotation, info, validated=True)
            if info.default is None and not node.nullable:
                node = nodes.Nullable(node)
            default = ABSENT if self.writing else info.default
            fields.append(Field(key, node, self.writing or info.is_required(), default, name))
        for name, info in kind.model_computed_fields.items() if self.writing else ():
            hint = (
                info.return_type if isinstance(typing.get_origin(info.return_type) or info.return_type, type) else Any
            )
            fields.append(Field(info.alias or name, self._field(kind, name, hint, validated=True), attribute=name))
        if not serialized:
            return Record(kind, fields, kind.model_validate, extra in ("allow", "ignore"))
        record = Serialized(kind, fields, kind.model_validate, extra == "ignore")
        record.serialized = serialized
        return record

    def _adapted(self, kind: type) -> Node:
        from pydantic import TypeAdapter

        try:
            return Adapted(TypeAdapter(kind), self.writing)
        except Exception:
            raise _unsupported(kind) from None


class _Root(Node):
    """A pydantic RootModel, which stands for its one value."""

    def __init__(self, kind: Any, inner: Node) -> None:
        from pydantic import TypeAdapter

        self._kind, self._inner, self._validate = kind, inner, validator(TypeAdapter(kind))
        self.layout, self.nullable = inner.layout, inner.nullable

    def schema(self) -> nodes.Schema:
        return self._inner.schema()

    def read(self, value: Any) -> Any:
        return self._validate(self._inner.read(value))

    def write(self, value: Any) -> Any:
        return self._inner.write(value.root if isinstance(value, self._kind) else value)


def _unsupported(kind: type) -> HintError:
    return HintError(f"{kind.__module__}.{kind.__name__} is not a type that can be sent; use {SUPPORTED}")


def _hints(kind: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind, include_extras=True)
    except Exception as error:
        raise HintError(f"in {kind.__name__}, {_unresolved(error)}") from None


def _default(field: "dataclasses.Field[Any]") -> Any:
    """A factory stands for its result, which a schema does not show."""
    defaults = (field.default, field.default_factory)
    return next((default for default in defaults if default is not dataclasses.MISSING), ABSENT)


def _key(name: str, alias: Any) -> str:
    return next((choice for choice in getattr(alias, "choices", [alias]) if isinstance(choice, str)), name)


def _simple(kind: Any) -> Node | None:
    if kind in SCALARS:
        return SCALARS[kind]()
    if kind in SPELLED:
        return nodes.Spelled(kind, *SPELLED[kind])
    if issubclass(kind, enum.Enum):
        return _choice(list(kind))
    for general, node in ((np.floating, nodes.Float), (np.integer, nodes.Integer), (np.bool_, nodes.Boolean)):
        if issubclass(kind, general):
            return node()
    return None


def _choice(members: list[Any]) -> Node:
    present = [member for member in members if member is not None]
    for member in present:
        if not isinstance(literal(member), str | int | float):
            raise HintError(f"the choice {member!r} must be text, a number or a bool")
    if not present:
        return nodes.Null()
    return nodes.Choice(present) if len(present) == len(members) else nodes.Nullable(nodes.Choice(present))


def _dtype(item: Any) -> np.dtype[Any] | None:
    """Reads a dtype that is given as such, as a numpy type, or by its name."""
    if isinstance(item, str):
        return next((dtype for dtype in NAMES if dtype.name == item), None)
    general: dict[Any, Any] = {np.floating: float, np.number: float, np.integer: int, np.signedinteger: int}
    item = typing.get_origin(item) or item
    if isinstance(item, np.dtype) or (isinstance(item, type) and issubclass(item, np.generic | int | float)):
        return None if item is np.generic else np.dtype(general.get(item, item))
    return None


def _array(kind: type, arguments: tuple[Any, ...], metadata: list[Any]) -> Node | None:
    if not issubclass(kind, np.ndarray):
        return None
    stated = [*typing.get_args(arguments[1]), *metadata] if len(arguments) == 2 else metadata
    dtype = next((dtype for dtype in map(_dtype, reversed(stated)) if dtype is not None), np.dtype("float64"))
    if dtype not in NAMES:
        raise HintError(f"an array must hold numbers or bools, not {dtype.name}; use a list, such as list[str]")
    dims = next((tuple(item) for item in reversed(metadata) if isinstance(item, tuple | list)), None)
    sizes = typing.get_args(arguments[0]) if arguments else ()
    if dims is None and sizes and Ellipsis not in sizes:
        dims = tuple(next(iter(typing.get_args(size)), -1) for size in sizes)
    if dims is None:
        return Numbers(dtype, None)
    dims = tuple(-1 if size is None else size for size in dims)
    if len(dims) >= MAX_RANK or not all(type(size) is int and (size == -1 or 0 < size < 2**31) for size in dims):
        raise HintError(f"the shape {dims} must hold sizes of 1 or more, or -1 for any size")
    return Numbers(dtype, dims)


def _notes(metadata: list[Any]) -> dict[str, Any]:
    notes: dict[str, Any] = {}
    for item in metadata:
        if isinstance(item, str):
            if not MEDIA_TYPE.fullmatch(item) and _dtype(item) is None:
                notes["description"] = item
        elif not isinstance(item, type):
            found = {name: literal(getattr(item, name, None)) for name in NOTES}
            notes |= {name: value for name, value in found.items() if value is not None and value is not ABSENT}
    return notes


def _needs_pydantic(item: Any) -> bool:
    ours = type(item).__module__.startswith(("pydantic", "annotated_types")) and "pydantic" in sys.modules
    return ours and any(getattr(item, name, None) is not None for name in PYDANTIC_NOTES)
