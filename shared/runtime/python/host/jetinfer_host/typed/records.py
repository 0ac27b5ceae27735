"""The nodes for values with named fields, and for values of any type."""

import dataclasses
import datetime
import decimal
import difflib
import enum
import math
import os
import sys
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from .files import Binary, Picture, Stored
from .nodes import MAX_ECHO, Entries, Items, Mismatch, Node, Schema, Text, expected, natural


class Absent:
    """The type of ABSENT."""


# Stands for a value that was not given, and for the default of something that has none.
ABSENT = Absent()


def loaded(module: str, name: str) -> Any:
    """Gives a class of a library that the model has imported, or else a tuple that nothing is an instance of."""
    return getattr(sys.modules.get(module), name, ()) if module in sys.modules else ()


def literal(value: Any) -> Any:
    """Gives a default or an example as JSON would hold it, or ABSENT if it is more than plain data."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, list | tuple):
        items = [literal(item) for item in value]
        return ABSENT if ABSENT in items else items
    if isinstance(value, dict):
        entries = {str(key): literal(item) for key, item in value.items()}
        return ABSENT if ABSENT in entries.values() else entries
    if isinstance(value, float):
        return value if math.isfinite(value) else ABSENT
    return value if value is None or isinstance(value, str | int) else ABSENT


@dataclasses.dataclass
class Field:
    """A key of a record, or an argument. attribute is its name in Python, where an alias makes that another."""

    name: str
    node: Node
    required: bool = True
    default: Any = ABSENT
    attribute: str = ""
    description: str = ""

    def schema(self) -> Schema:
        schema = ({"description": self.description} if self.description else {}) | self.node.schema()
        default = literal(self.default)
        return schema if default is ABSENT else schema | {"default": default}


def object_schema(fields: list[Field]) -> Schema:
    properties = {field.name: field.schema() for field in fields}
    return {"type": "object", "properties": properties, "required": [field.name for field in fields if field.required]}


class Record(Node):
    """A TypedDict, a dataclass, a NamedTuple or a pydantic model. create makes one from a dict of its fields."""

    def __init__(self, kind: type, fields: list[Field], create: Callable[[dict[str, Any]], Any], extra: bool) -> None:
        self.kind, self.fields, self._create, self._extra = kind, fields, create, extra
        self._names = {field.name for field in fields}

    def schema(self) -> Schema:
        schema = {"title": self.kind.__name__} | object_schema(self.fields)
        doc = vars(self.kind).get("__doc__") or ""
        # Dataclasses and named tuples make up a docstring.
        if doc and not doc.startswith(self.kind.__name__ + "("):
            schema["description"] = " ".join(doc.split())
        return schema if self._extra else schema | {"additionalProperties": False}

    def read(self, value: Any) -> Any:
        if type(value) is not dict:
            raise expected("an object", value)
        values = self._convert(value, writing=False)
        try:
            return self._create(value | values if self._extra else values)
        except ValueError as error:
            raise refusal(error) from None

    def write(self, value: Any) -> dict[str, Any]:
        if type(value) is dict or isinstance(value, Mapping):
            return self._convert(value, writing=True)
        if issubclass(self.kind, dict) or not isinstance(value, self.kind):
            raise expected(self.kind.__name__, value)
        return self._convert(self.attributes(value), writing=True)

    def attributes(self, value: Any) -> dict[str, Any]:
        return {field.name: getattr(value, field.attribute or field.name, ABSENT) for field in self.fields}

    def _convert(self, given: Mapping[Any, Any], writing: bool) -> dict[str, Any]:
        if not self._extra and not self._names.issuperset(given):
            key = str(next(key for key in given if key not in self._names))[:MAX_ECHO]
            nearest = difflib.get_close_matches(key, [field.name for field in self.fields], 1)
            hint = f'; did you mean "{nearest[0]}"?' if nearest else ""
            raise Mismatch(f"{self.kind.__name__} has no such field{hint}", key)
        values = {}
        for field in self.fields:
            value = given.get(field.name, ABSENT)
            try:
                if value is not ABSENT:
                    values[field.name] = field.node.write(value) if writing else field.node.read(value)
                elif field.required:
                    raise Mismatch("it is missing")
            except Mismatch as failure:
                raise failure.within(field.name) from None
        return values


class Serialized(Record):
    """A pydantic model with fields that its own serializers write."""

    serialized: set[str]

    def attributes(self, value: Any) -> dict[str, Any]:
        dumped: dict[str, Any] = value.model_dump(mode="json", by_alias=True, include=self.serialized)
        return super().attributes(value) | dumped


def refusal(error: ValueError) -> Mismatch:
    """Names the first field that pydantic, or a dataclass's own check, has refused."""
    if not isinstance(error, loaded("pydantic_core", "ValidationError")):
        return Mismatch(str(error))
    first = error.errors()[0]
    return Mismatch(first["msg"], *first["loc"])


def validator(adapter: Any) -> Callable[[Any], Any]:
    def validate(value: Any) -> Any:
        try:
            return adapter.validate_python(value)
        except ValueError as error:
            raise refusal(error) from None

    return validate


class Adapted(Node):
    """A type that only pydantic knows, such as a URL."""

    def __init__(self, adapter: Any, writing: bool) -> None:
        self._adapter, self._validate = adapter, validator(adapter)
        schema = adapter.json_schema(mode="serialization" if writing else "validation")
        self._schema = {key: schema[key] for key in ("type", "format") if isinstance(schema.get(key), str)}
        if self._schema.get("type") == "string":
            self.layout = Text.layout

    def schema(self) -> Schema:
        return dict(self._schema)

    def read(self, value: Any) -> Any:
        return self._validate(value)

    def write(self, value: Any) -> Any:
        return self._adapter.dump_python(self._validate(value), mode="json", by_alias=True)


class Anything(Node):
    """Any, or what a bare dict or list holds. It is read as JSON has it, and written by its actual type."""

    nullable = True

    def __init__(self) -> None:
        self._entries, self._items = Entries(self, self), Items(self, list)

    def schema(self) -> Schema:
        return {}

    def read(self, value: Any) -> Any:
        return value

    def write(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if isinstance(value, Mapping):
            return self._entries.write(value)
        if isinstance(value, list | tuple | set | frozenset):
            return self._items.write(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return Binary().write(value)
        if isinstance(value, os.PathLike):
            return Stored().write(value)
        if isinstance(value, loaded("PIL.Image", "Image")):
            return Picture("image/png").write(value)
        return self.write(_simpler(value))


def _simpler(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if value is loaded("pandas", "NA") or value is loaded("pandas", "NaT"):
        return None
    if isinstance(value, loaded("pandas", "DataFrame")):
        return value.to_dict("records")
    if isinstance(value, loaded("pydantic.main", "BaseModel")):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, uuid.UUID | decimal.Decimal):
        return str(value)
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    if type(simpler := natural(value)) is not type(value):
        return simpler
    raise expected("a value that JSON can hold", value)
