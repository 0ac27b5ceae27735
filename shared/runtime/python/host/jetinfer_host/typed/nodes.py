"""The nodes for Python's own values and containers."""

import enum
import json
import operator
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from typing import Any, ClassVar

TEXT, JSON = "text/plain; charset=utf-8", "application/json"
MAX_ECHO = 64

Schema = dict[str, Any]


@dataclass(frozen=True)
class Layout:
    """How one row of a tensor holds a value. dims is None for an array of any rank."""

    datatype: str = "BYTES"
    dims: tuple[int, ...] | None = ()
    content_type: str = ""


class Mismatch(Exception):
    """A value does not fit its type. Each container that it passes through adds to the path."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(problem)
        self.problem, self.path = problem, path

    def within(self, *path: str | int) -> "Mismatch":
        self.path = (*path, *self.path)
        return self

    def describe(self, kind: str) -> str:
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:MAX_ECHO]}" for step in self.path)
        return f'{kind} "{place.removeprefix(".")}": {self.problem}' if place else f"the {kind}: {self.problem}"


def expected(what: str, value: Any) -> Mismatch:
    return Mismatch(f"expected {what}, found {'None' if value is None else type(value).__name__}")


def natural(value: Any) -> Any:
    """Turns the arrays and scalars of numpy, torch and pandas into Python's."""
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


class Node:
    """One type.

    read takes what came in JSON or in a tensor, and gives what the model gets. write takes what the model gave, and
    gives what JSON holds, except that numbers may stay in an array and a file is a File. Both raise Mismatch.
    """

    layout = Layout(content_type=JSON)
    # Whether a tensor of this layout holds nothing that read would change or refuse.
    direct = False
    nullable = False

    def schema(self) -> Schema:
        raise NotImplementedError

    def read(self, value: Any) -> Any:
        raise NotImplementedError

    def write(self, value: Any) -> Any:
        return self.read(value)


class Scalar(Node):
    direct = True
    exact: ClassVar[type]
    name: ClassVar[str]
    wanted: ClassVar[str]

    def schema(self) -> Schema:
        return {"type": self.name}

    def read(self, value: Any) -> Any:
        return value if type(value) is self.exact else self.cast(natural(value))

    write = read

    def cast(self, value: Any) -> Any:
        if type(value) is not self.exact:
            raise expected(self.wanted, value)
        return value


class Text(Scalar):
    layout, exact, name, wanted = Layout(content_type=TEXT), str, "string", "text"

    def cast(self, value: Any) -> Any:
        return str.__str__(value) if isinstance(value, str) else super().cast(value)


class Boolean(Scalar):
    layout, exact, name, wanted = Layout("BOOL"), bool, "boolean", "true or false"


class Integer(Scalar):
    layout, exact, name, wanted = Layout("INT64"), int, "integer", "a whole number"

    def cast(self, value: Any) -> Any:
        whole = value.is_integer() if isinstance(value, float) else isinstance(value, int)
        return int(value) if whole and not isinstance(value, bool) else super().cast(value)


class Float(Scalar):
    layout, exact, name, wanted = Layout("FP64"), float, "number", "a number"

    def cast(self, value: Any) -> Any:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise expected(self.wanted, value)
        try:
            return float(value)
        except OverflowError:
            raise Mismatch("the number is too large") from None


class Null(Node):
    nullable = True

    def schema(self) -> Schema:
        return {"type": "null"}

    def read(self, value: Any) -> Any:
        if value is not None:
            raise expected("None", value)


class Choice(Node):
    """A Literal or an Enum."""

    def __init__(self, members: list[Any]) -> None:
        self._values = [member.value if isinstance(member, enum.Enum) else member for member in members]
        self._members = {(type(value), value): member for value, member in zip(self._values, members, strict=True)}
        kinds = {type(value) for value in self._values}
        self._scalar = next((node for node in (Text, Integer, Float, Boolean) if kinds == {node.exact}), None)
        if self._scalar:
            self.layout = self._scalar.layout

    def schema(self) -> Schema:
        return ({"type": self._scalar.name} if self._scalar else {}) | {"enum": self._values}

    def read(self, value: Any) -> Any:
        if self._scalar:
            value = self._scalar().read(value)
        try:
            return self._members[type(value), value]
        except (KeyError, TypeError):
            listing = json.dumps(self._values[:24], ensure_ascii=False)
            raise Mismatch(f"expected one of {listing}, found {repr(value)[:MAX_ECHO]}") from None

    def write(self, value: Any) -> Any:
        member = self.read(value.value if isinstance(value, enum.Enum) else natural(value))
        return member.value if isinstance(member, enum.Enum) else member


class Spelled(Node):
    """A value that is written as text, such as a date."""

    layout = Text.layout

    def __init__(self, kind: type, form: str, parse: Callable[[str], Any], spell: Callable[[Any], str]) -> None:
        self._kind, self._form, self._parse, self._spell = kind, form, parse, spell

    def schema(self) -> Schema:
        return {"type": "string", "format": self._form}

    def read(self, value: Any) -> Any:
        try:
            return self._parse(Text().read(value))
        except (ValueError, ArithmeticError):
            raise Mismatch(f"expected a {self._form}, found {repr(value)[:MAX_ECHO]}") from None

    def write(self, value: Any) -> Any:
        if not isinstance(value, self._kind):
            raise expected(self._kind.__name__, value)
        return self._spell(value)


class Nullable(Node):
    nullable = True

    def __init__(self, inner: Node) -> None:
        self.inner, self.layout, self.direct = inner, inner.layout, inner.direct

    def schema(self) -> Schema:
        return {"anyOf": [self.inner.schema(), {"type": "null"}]}

    def read(self, value: Any) -> Any:
        return None if value is None else self.inner.read(value)

    def write(self, value: Any) -> Any:
        return None if value is None else self.inner.write(value)


class Either(Node):
    """A union. A scalar of one of its types stays what it is; otherwise the first member that fits is taken."""

    def __init__(self, members: list[Node]) -> None:
        self._members = members
        self._exact = {member.exact for member in members if isinstance(member, Scalar)}

    def schema(self) -> Schema:
        return {"anyOf": [member.schema() for member in self._members]}

    def read(self, value: Any) -> Any:
        return self._first([member.read for member in self._members], value)

    def write(self, value: Any) -> Any:
        return self._first([member.write for member in self._members], value)

    def _first(self, conversions: list[Callable[[Any], Any]], value: Any) -> Any:
        if type(value) in self._exact:
            return value
        failures = []
        for convert in conversions:
            try:
                return convert(value)
            except Mismatch as failure:
                failures.append(failure)
        deepest = max(failures, key=lambda failure: len(failure.path))
        raise deepest if deepest.path else Mismatch("it fits none of its types: " + "; ".join(map(str, failures)))


def each(convert: Callable[[Any], Any], values: Any) -> list[Any]:
    converted = []
    try:
        for value in values:
            converted.append(convert(value))
    except Mismatch as failure:
        raise failure.within(len(converted)) from None
    return converted


def sequence(value: Any) -> Any:
    if type(value) is not list:
        value = natural(value)
        if not isinstance(value, list | tuple | set | frozenset | range):
            raise expected("a list", value)
    return value


class Items(Node):
    """A list, a set, or a tuple of any length."""

    def __init__(self, item: Node, container: type) -> None:
        self.item, self.container = item, container

    def schema(self) -> Schema:
        return {"type": "array", "items": self.item.schema()}

    def read(self, value: Any) -> Any:
        items = each(self.item.read, sequence(value))
        return items if self.container is list else self.container(items)

    def write(self, value: Any) -> Any:
        return each(self.item.write, sequence(value))


class Fixed(Node):
    """A tuple with a type for each place."""

    def __init__(self, items: list[Node]) -> None:
        self._items = items

    def schema(self) -> Schema:
        size, items = len(self._items), [item.schema() for item in self._items]
        return {"type": "array", "prefixItems": items, "minItems": size, "maxItems": size}

    def read(self, value: Any) -> Any:
        return tuple(each(lambda pair: pair[0].read(pair[1]), self._pairs(value)))

    def write(self, value: Any) -> Any:
        return each(lambda pair: pair[0].write(pair[1]), self._pairs(value))

    def _pairs(self, value: Any) -> Any:
        value = sequence(value)
        if len(value) != len(self._items):
            raise Mismatch(f"expected {len(self._items)} items, found {len(value)}")
        return zip(self._items, value, strict=True)


class Entries(Node):
    """A dict. JSON spells a key that is a whole number as text."""

    def __init__(self, key: Node, value: Node) -> None:
        self._key, self.value = key, value
        self._numbered = key.layout == Integer.layout

    def schema(self) -> Schema:
        return {"type": "object", "additionalProperties": self.value.schema()}

    def read(self, value: Any) -> Any:
        return self._convert(self._read_key, self.value.read, value)

    def write(self, value: Any) -> Any:
        return self._convert(self._write_key, self.value.write, value)

    def _read_key(self, key: str) -> Any:
        if self._numbered and key.removeprefix("-").isdecimal() and len(key) <= MAX_ECHO:
            return self._key.read(int(key))
        return self._key.read(key)

    def _write_key(self, key: Any) -> Any:
        key = self._key.write(key)
        if not isinstance(key, str | int | float):
            raise expected("a key that is text or a number", key)
        return key

    def _convert(self, convert_key: Callable[[Any], Any], convert: Callable[[Any], Any], value: Any) -> Any:
        if type(value) is not dict and not isinstance(value, Mapping):
            raise expected("a dict", value)
        converted = {}
        for key, item in value.items():
            try:
                converted[convert_key(key)] = convert(item)
            except Mismatch as failure:
                raise failure.within(str(key)) from None
        return converted


# By the name that pydantic and annotated_types give a constraint: its keyword, its test, and its words.
BOUNDS: dict[str, tuple[str, Callable[[Any, Any], Any], str]] = {
    "ge": ("minimum", operator.ge, "at least"),
    "gt": ("exclusiveMinimum", operator.gt, "more than"),
    "le": ("maximum", operator.le, "at most"),
    "lt": ("exclusiveMaximum", operator.lt, "less than"),
}
LENGTHS = {"min_length": ("min", operator.ge, "at least"), "max_length": ("max", operator.le, "at most")}


class Refined(Node):
    """A type with what Annotated or a Field says about it. validate, if given, has the last word on what is read."""

    def __init__(self, inner: Node, notes: dict[str, Any], validate: Callable[[Any], Any] | None) -> None:
        self.inner, self._notes, self._validate = inner, notes, validate
        self._bounds = [(notes[name], *rule[1:]) for name, rule in BOUNDS.items() if name in notes]
        self._lengths = [(notes[name], *rule[1:]) for name, rule in LENGTHS.items() if name in notes]
        self.layout, self.nullable = inner.layout, inner.nullable
        self.direct = inner.direct and not (self._bounds or self._lengths or validate)

    def schema(self) -> Schema:
        schema, notes = self.inner.schema(), self._notes
        schema |= {name: notes[name] for name in ("title", "description", "examples") if name in notes}
        value = schema["anyOf"][0] if isinstance(self.inner, Nullable) else schema
        value |= {rule[0]: notes[name] for name, rule in BOUNDS.items() if name in notes}
        value |= {key: notes[name] for name, key in (("pattern",) * 2, ("multiple_of", "multipleOf")) if name in notes}
        if unit := {"string": "Length", "array": "Items"}.get(value.get("type", "")):
            value |= {rule[0] + unit: notes[name] for name, rule in LENGTHS.items() if name in notes}
        return schema

    def read(self, value: Any) -> Any:
        value = self._check(self.inner.read(value))
        return self._validate(value) if self._validate and value is not None else value

    def write(self, value: Any) -> Any:
        return self._check(self.inner.write(value))

    def _check(self, value: Any) -> Any:
        for bound, holds, words in self._bounds:
            if isinstance(value, int | float) and not holds(value, bound):
                raise Mismatch(f"it must be {words} {bound}, not {value}")
        for bound, holds, words in self._lengths:
            if isinstance(value, Sized) and not holds(len(value), bound):
                raise Mismatch(f"its length must be {words} {bound}, not {len(value)}")
        return value


class Reference(Node):
    """A type inside itself. target is set once the type is complete."""

    target: Node

    def __init__(self, name: str) -> None:
        self.name = name

    def schema(self) -> Schema:
        return {"$ref": "#/$defs/" + self.name}

    def read(self, value: Any) -> Any:
        return self.target.read(value)

    def write(self, value: Any) -> Any:
        return self.target.write(value)
