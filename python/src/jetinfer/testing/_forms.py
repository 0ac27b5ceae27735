"""Does the gateway's part of a call: from a client's values to the tensors that the host takes, and back.

Values pass through the client's own encoding, and the checks are the host's, so a test sees what a caller would.
"""

import difflib
import json
from typing import Any

import numpy as np

from jetinfer_host import wire
from jetinfer_host.outputs import Encoder, Output, OutputError
from jetinfer_host.typed import arrays, columns, files, nodes
from jetinfer_host.typed.records import ABSENT, Field
from jetinfer_host.typed.signature import Signature

from .._values import File, Outputs, encode, revive
from ..errors import InvalidInput

Info = dict[str, Any]
Tensors = dict[str, wire.Array]

MAX_REPLY = 1 << 30
_TEXT_TYPES = ("text/", "application/json", "application/xml")


class Form:
    """A signature, with the outputs of one answer and those of one streamed response."""

    def __init__(self, model: str, inputs: list[Info], answer: list[Info], response: list[Info]) -> None:
        self._model = model
        self._inputs = {info["name"]: info for info in inputs}
        self._outputs = {False: answer, True: response}

    def tensors(self, inputs: dict[str, Any]) -> Tensors:
        values = json.loads(encode(inputs))
        for name in values.keys() - self._inputs.keys():
            nearest = difflib.get_close_matches(name, self._inputs, 1)
            hint = f'did you mean "{nearest[0]}"?' if nearest else f"it has {json.dumps(list(self._inputs))}"
            raise InvalidInput(f'model "{self._model}" has no input "{name}"; {hint}')
        tensors = {}
        for name, info in self._inputs.items():
            value = values.get(name, ABSENT)
            try:
                if value is ABSENT and self._is_required(info):
                    raise nodes.Mismatch("it is missing")
                packed = isinstance(value, dict) and "datatype" in value
                tensors[name] = self._tensor(info, revive(value) if packed else value)
            except nodes.Mismatch as failure:
                named = failure if failure.path == (name,) else failure.within(name)
                raise InvalidInput(named.describe("input")) from None
        return {name: tensor for name, tensor in tensors.items() if tensor is not None}

    def outputs(self, result: Any, *, streamed: bool) -> Outputs:
        infos = self._outputs[streamed]
        tensors = _over_the_wire(infos, result)
        values = {info["name"]: self._value(info, tensors[info["name"]]) for info in infos if info["name"] in tensors}
        return Outputs({name: value for name, value in values.items() if value is not ABSENT})

    def _is_required(self, info: Info) -> bool:
        return not info.get("optional")

    def _tensor(self, info: Info, value: Any) -> wire.Array | None:
        raise NotImplementedError

    def _value(self, info: Info, tensor: wire.Array) -> Any:
        raise NotImplementedError


class Typed(Form):
    """One call is one row."""

    def __init__(self, model: str, signature: Signature) -> None:
        described = signature.describe()
        super().__init__(
            model, described["inputs"], described["outputs"], described.get("yields", described["outputs"])
        )
        self._fields: dict[str, Field] = {argument.field.name: argument.field for argument in signature.arguments}
        self._arrays = {f.name for f in signature.fields if isinstance(columns.core(f.node), arrays.Numbers)}

    def _is_required(self, info: Info) -> bool:
        return self._fields[info["name"]].required

    def _tensor(self, info: Info, value: Any) -> wire.Array:
        field = self._fields[info["name"]]
        layout = field.node.layout
        if value is None and not field.node.nullable:
            raise nodes.Mismatch("it cannot be null")
        if value is None or value is ABSENT:
            pass
        elif layout.content_type == nodes.JSON:
            value = columns.Dumped(json.dumps(nodes.natural(value)))
        elif layout.content_type == nodes.TEXT:
            value = nodes.Text().read(value)
        elif layout.datatype == "BYTES":
            value = files.decode(value)
        elif isinstance(columns.core(field.node), arrays.Numbers):
            value = field.node.write(_numbers(value, arrays.DTYPES[layout.datatype]))
        else:
            value = nodes.natural(value)
            field.node.read(value)
            value = field.node.write(value)
        return _over_the_wire([info], {field.name: columns.Writer(field.name, layout).write([value])})[field.name]

    def _value(self, info: Info, tensor: wire.Array) -> Any:
        cell = columns.unbox(tensor[0]) if tensor.dtype.kind == "O" else tensor[0, ...]
        content_type = info["content_type"]
        if cell is None or cell is ABSENT:
            return cell
        if isinstance(cell, np.ndarray):
            return cell if info["name"] in self._arrays else cell.tolist()
        if content_type == nodes.JSON:
            return json.loads(cell, object_hook=revive)
        if content_type == nodes.TEXT:
            return cell.decode()
        labelled = cell if isinstance(cell, files.File) else files.File(cell)
        file = File(labelled.data)
        file.content_type = labelled.label or ("" if content_type.endswith("/*") else content_type)
        return file


class Declared(Form):
    """The model takes and gives whole tensors."""

    def _tensor(self, info: Info, value: Any) -> wire.Array | None:
        if value is ABSENT or (value is None and info.get("optional")):
            return None
        if info["datatype"] == "BYTES":
            array = np.array(np.frompyfunc(_element, 1, 1)(np.array(value, object)), object)
        else:
            array = _numbers(value, arrays.DTYPES.get(info["datatype"], np.dtype("float32")))
        want, given = info["shape"], array.shape
        # These are the shapes of the table in docs/reference/bodies.md.
        rest = [max(size, 0) if given else 1 for size in want[len(given) :]] if given[-1:] in ((), (0,)) else []
        for shape in (given, (*given, *rest), (1, *given), (*given, 1) if len(given) == 1 else given):
            if _fits(want, shape):
                return _over_the_wire([info], {info["name"]: array.reshape(shape)})[info["name"]].reshape(shape)
        raise nodes.Mismatch(f"it has shape {list(given)}, expected {want}")

    def _value(self, info: Info, tensor: wire.Array) -> Any:
        if not _fits(info["shape"], tensor.shape):
            raise OutputError(f'output "{info["name"]}" has shape {list(tensor.shape)}, expected {info["shape"]}')
        if tensor.dtype.kind != "O":
            return tensor
        is_text = info.get("content_type", "text/").startswith(_TEXT_TYPES)
        return nodes.natural(np.frompyfunc(_text_or_file if is_text else File, 1, 1)(tensor))


def _over_the_wire(infos: list[Info], result: Any) -> Tensors:
    """The host's own encoder checks and casts the tensors."""
    outputs = [Output(i["name"], columns.NUMBERS[i["datatype"]], i["shape"], i.get("optional", False)) for i in infos]
    frame = Encoder(outputs, MAX_REPLY, streaming=False).frame(0, result)
    pieces = frame if isinstance(frame, list) else [memoryview(frame)]
    return wire.read_tensors(bytearray().join(pieces), wire.HEADER.size)


def _numbers(value: Any, dtype: np.dtype[Any]) -> wire.Array:
    """The gateway keeps booleans and numbers apart, as JSON does."""
    array = arrays.to_array(value, dtype)
    if array.size and (np.asarray(value).dtype.kind == "b") != (dtype.kind == "b"):
        raise nodes.Mismatch(f"expected an array of {dtype}, found one of {np.asarray(value).dtype}")
    return array


def _element(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else files.decode(value).data


def _text_or_file(element: bytes) -> str | File:
    try:
        return element.decode()
    except UnicodeDecodeError:
        return File(element)


def _fits(want: list[int], shape: tuple[int, ...]) -> bool:
    return len(want) == len(shape) and all(size in (-1, got) for size, got in zip(want, shape, strict=True))
