"""The inputs and outputs of a call of another model, as frames. Go's codec.Values says what they mean."""

import json
from typing import Any

import numpy as np

from .plain import File, Outputs, as_array, as_file, for_json, labels, read_outputs
from .wire import BYTES, DATATYPES, HEADER, LAYOUTS, MAX_RANK, UINT32, Array, read_tensors

NUMBERS = {(dtype.kind, dtype.itemsize): number for number, (_, dtype) in DATATYPES.items() if number < BYTES}


def write(kind: int, call: int, about: dict[str, Any], inputs: dict[str, Any]) -> bytes:
    """Returns the frame of a call. It shares no memory with the inputs, which the model may go on to change."""
    plain: list[str] = []
    files: dict[str, str] = {}
    tensors: list[tuple[str, int, tuple[int, ...], Any]] = []
    for name, value in inputs.items():
        try:
            # An image goes no further than the mesh, so it is not worth compressing.
            content = as_file(value, compress_level=0)
            if isinstance(content, str):
                plain.append(f"{_dump(name)}:{_dump(content)}")
            elif content is not None:
                files[name] = next(iter(labels(value).values()), "")
                tensors.append((name, BYTES, (), UINT32.pack(len(content)) + content))
            elif (array := as_array(value)) is not None and (data := _binary(array)) is not None:
                tensors.append((name, NUMBERS.get((array.dtype.kind, array.itemsize), BYTES), array.shape, data))
            else:
                plain.append(f"{_dump(name)}:{_dump(value)}")
        except (TypeError, ValueError, RecursionError) as error:
            raise TypeError(f'input "{name}" of model "{about["model"]}": {error}') from None
    parts: list[Any] = [b""]
    for text in (_dump({**about, "files": files}).encode(), f"{{{','.join(plain)}}}".encode()):
        parts += (UINT32.pack(len(text)), text)
    parts.append(UINT32.pack(len(tensors)))
    size = sum(map(len, parts))
    for name, datatype, shape, data in tensors:
        head, layout = (
            UINT32.pack(len(name.encode())) + name.encode() + bytes([datatype, len(shape)]),
            LAYOUTS[len(shape)],
        )
        size += len(head) + layout.size
        padding = -size & 7
        parts += (head, layout.pack(*shape, len(data), padding), bytes(padding), data)
        size += padding + len(data)
    parts[0] = HEADER.pack(kind, call, size)
    return b"".join(parts)


def _binary(array: Array) -> Any:
    """Returns the data of an array of numbers or of bytes. Any other is left to JSON."""
    if array.ndim > MAX_RANK:
        raise TypeError(f"it has {array.ndim} dimensions, and the limit is {MAX_RANK}")
    number = NUMBERS.get((array.dtype.kind, array.itemsize))
    if number is not None and array.ndim > 0:
        return np.ascontiguousarray(array, DATATYPES[number][1]).reshape(-1).view(np.uint8)
    if array.dtype.kind == "O" and array.size and all(isinstance(each, bytes) for each in array.flat):
        return b"".join(part for each in array.flat for part in (UINT32.pack(len(each)), each))
    return None


_dump = json.JSONEncoder(default=for_json, separators=(",", ":")).encode


def read(frame: bytearray) -> Outputs:
    """Reads an answer, or one response of a stream."""
    middle = HEADER.size + 4 + UINT32.unpack_from(frame, HEADER.size)[0]
    end = middle + 4 + UINT32.unpack_from(frame, middle)[0]
    about = json.loads(frame[HEADER.size + 4 : middle])
    outputs = read_outputs(json.loads(frame[middle + 4 : end]))
    outputs.version = about["version"]
    outputs.update(read_tensors(frame, end))
    for name, content_type in about.get("files", {}).items():
        file = outputs[name] = File(outputs[name].item())
        file.content_type = content_type
    return outputs
