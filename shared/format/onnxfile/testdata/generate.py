# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy==2.4.6", "onnx==1.24.0", "scikit-learn==1.9.1", "skl2onnx==1.20.0"]
# ///
"""Writes the models whose signatures the tests read. They are never run."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

HERE = Path(__file__).parent
FLOAT = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
MAP = helper.make_map_type_proto(TensorProto.INT64, FLOAT)
MAPS = helper.make_value_info("y", helper.make_sequence_type_proto(MAP))


def value(name, shape=(1,), element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def save(name, inputs=(), outputs=None, nodes=(), functions=(), **weights):
    graph = helper.make_graph(nodes, name, inputs, [value("y")] if outputs is None else outputs, **weights)
    (HERE / f"{name}.onnx").write_bytes(helper.make_model(graph, functions=functions).SerializeToString())


def weight(name, location=None):
    tensor = numpy_helper.from_array(np.ones(1, np.float32), name)
    if location is not None:
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="offset", value="0")
        tensor.external_data.add(key="location", value=location)
    return tensor


def sparse(name, location=None):
    return helper.make_sparse_tensor(weight(name, location), numpy_helper.from_array(np.zeros(1, np.int64)), [2])


def constant(location):
    return helper.make_node("Constant", [], ["c"], value=weight("c", location))


def zip_map(output, labels):
    return helper.make_node("ZipMap", ["x"], [output], domain="ai.onnx.ml", classlabels_int64s=labels)


TYPES = {"FLOAT16": "FP16", "BFLOAT16": "BF16", "FLOAT": "FP32", "DOUBLE": "FP64", "STRING": "BYTES", "BOOL": "BOOL"}
TYPES |= {f"{sign}INT{bits}": f"{sign}INT{bits}" for sign in ("U", "") for bits in (8, 16, 32, 64)}
save("datatypes", [value(name, element=getattr(TensorProto, element)) for element, name in TYPES.items()])

save(
    "shapes",
    [
        value("fixed", [1, 3]),
        value("open", ["batch", None, -1, 0, 4]),
        value("scalar", []),
        value("any", None),
        helper.make_value_info("optional", helper.make_optional_type_proto(FLOAT)),
        value("dense_weight"),
        value("sparse_weight"),
    ],
    [value("y"), value("y")],
    initializer=[weight("dense_weight")],
    sparse_initializer=[sparse("sparse_weight")],
)

branch = helper.make_graph([constant("sub/constant")], "branch", [], [], [weight("b", "sub/branch")])
save(
    "external",
    nodes=[constant("constant"), helper.make_node("If", ["x"], ["y"], then_branch=branch)],
    functions=[helper.make_function("local", "f", [], ["c"], [constant("function")], [])],
    initializer=[weight("a", "weights"), weight("b", "./weights"), weight("inside")],
    sparse_initializer=[sparse("s", "sparse")],
)
save("external_parent", initializer=[weight("a", "sub/../../weights")])
save("external_absolute", initializer=[weight("a", "/weights")])

save("zipmap_identity", outputs=[MAPS], nodes=[zip_map("z", [5, -1, 3]), helper.make_node("Identity", ["z"], ["y"])])
save("zipmap_repeated", outputs=[MAPS], nodes=[zip_map("y", [1, 1])])
save("complex_input", [value("x", element=TensorProto.COMPLEX64)])
save("map_input", [helper.make_value_info("x", MAP)])
save("sparse_input", [helper.make_sparse_tensor_value_info("x", TensorProto.FLOAT, [2])])
save("untyped_input", [helper.make_empty_tensor_value_info("x")])
save("deep_input", [value("x", [1] * 33)])
save("no_outputs", outputs=[])
save("sequence_output", outputs=[helper.make_tensor_sequence_value_info("y", TensorProto.FLOAT, [2])])

x = np.eye(3, 4, dtype=np.float32)
model = to_onnx(LogisticRegression().fit(x, ["owl", "cat", "emu"]), x, name="sklearn_strings", target_opset=17)
model.opset_import.sort(key=lambda opset: opset.domain)  # their order changes from run to run
onnx.save(model, HERE / "sklearn_strings.onnx")
