"""Writes the ONNX backend test cases that ONNX Runtime gets right into a folder, and counts the others.

Each case becomes NAME.onnx and NAME.json. Standard output is a JSON object of counts by verdict.
"""

import base64
import collections
import ctypes
import json
import struct
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests

DATATYPES = {
    **{getattr(TensorProto, name): name for bits in (8, 16, 32, 64) for name in (f"INT{bits}", f"UINT{bits}")},
    TensorProto.BOOL: "BOOL",
    TensorProto.FLOAT16: "FP16",
    TensorProto.BFLOAT16: "BF16",
    TensorProto.FLOAT: "FP32",
    TensorProto.DOUBLE: "FP64",
    TensorProto.STRING: "BYTES",
}


def cases():
    """Yields every case whose model is in the package. Those of kind `real` are downloads."""
    yield from load_model_tests(kind="node")
    for kind in ("simple", "pytorch-converted", "pytorch-operator"):
        if Path(DATA_DIR, kind).is_dir():
            yield from load_model_tests(kind=kind)


def data_sets(case):
    if case.data_sets is not None:
        return case.data_sets
    return [
        [[onnx.load_tensor(file) for file in sorted(folder.glob(f"{side}_*.pb"))] for side in ("input", "output")]
        for folder in sorted(Path(case.model_dir).glob("test_data_set_*"))
    ]


def array(value):
    value = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    return value.astype(object) if value.dtype.kind == "U" else value.copy(order="C")


def element_type(value):
    return helper.np_dtype_to_tensor_dtype(value.dtype)


def run(session, inputs):
    """Runs a session. The package's usual way cannot carry BF16, and its other way cannot carry text."""
    if not any("bfloat16" in value.type for value in session.get_inputs() + session.get_outputs()):
        return session.run(None, inputs)
    values = {name: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(x, element_type(x)) for name, x in inputs.items()}
    return [
        np.frombuffer(
            ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()),
            helper.tensor_dtype_to_np_dtype(value.element_type()),
        ).reshape(value.shape())
        for value in session.run_with_ort_values(None, values)
    ]


def relative_tolerance(case, value):
    """The suite's own runner allows BF16 its last two bits."""
    return max(case.rtol, 2**-6) if element_type(value) == TensorProto.BFLOAT16 else case.rtol


def agrees(case, got, want):
    if got.shape != want.shape or got.dtype != want.dtype:
        return False
    if "FP" not in DATATYPES[element_type(want)] and element_type(want) != TensorProto.BFLOAT16:
        return np.array_equal(got, want)
    return np.allclose(got.astype(float), want.astype(float), relative_tolerance(case, want), case.atol, equal_nan=True)


def runtime_is_right(case, model, calls):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        # Several times, so that an operator that draws random numbers cannot pass by luck.
        answers = [(run(session, inputs), outputs.values()) for inputs, outputs in calls * 4]
    except Exception:  # Its errors have no narrower base.
        return False
    return all(agrees(case, got, want) for answer in answers for got, want in zip(*answer, strict=True))


def encode(case, name, value):
    data = value.tobytes()
    if value.dtype == object:
        texts = [text.encode() if isinstance(text, str) else text for text in value.flat]
        data = b"".join(struct.pack("<I", len(text)) + text for text in texts)
    return {
        "name": name,
        "datatype": DATATYPES[element_type(value)],
        "shape": value.shape,
        "data": base64.b64encode(data).decode(),
        "rtol": relative_tolerance(case, value),
        "atol": case.atol,
    }


def export(case, folder):
    model = case.model or onnx.load(Path(case.model_dir, "model.onnx"))
    weights = {tensor.name for tensor in model.graph.initializer}
    signature = [value for value in model.graph.input if value.name not in weights], list(model.graph.output)
    types = [value.type for side in signature for value in side]
    if not all(kind.HasField("tensor_type") for kind in types):
        return "not tensors"
    if not all(kind.tensor_type.elem_type in DATATYPES for kind in types):
        return "a datatype that the protocol lacks"
    calls = [
        [
            {value.name: array(data) for value, data in zip(side, given, strict=True)}
            for side, given in zip(signature, data_set, strict=True)
        ]
        for data_set in data_sets(case)
    ]
    if not runtime_is_right(case, model, calls):
        return "ONNX Runtime fails"
    encoded = [
        {
            key: [encode(case, name, value) for name, value in side.items()]
            for key, side in zip(("inputs", "outputs"), call, strict=True)
        }
        for call in calls
    ]
    stem = f"{case.kind}-{case.name.removeprefix('test_')}"
    onnx.save(model, folder / f"{stem}.onnx")
    (folder / f"{stem}.json").write_text(json.dumps(encoded))
    return "exported"


warnings.simplefilter("ignore")  # The cases overflow and divide by zero on purpose.
ort.set_default_logger_severity(4)
print(json.dumps(collections.Counter(export(case, Path(sys.argv[1])) for case in cases())))
