# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy==2.4.6", "onnx==1.24.0", "scikit-learn==1.9.1", "skl2onnx==1.20.0"]
# ///
"""Writes the models that the tests run, and what scikit-learn answers for its own."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser
from skl2onnx import to_onnx
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

HERE = Path(__file__).parent
HEADER = '<ir_version: 9, opset_import: ["": 19, "ai.onnx.ml": 3]>'

TYPES = {
    "BOOL": "bool",
    **{f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("U", "") for bits in (8, 16, 32, 64)},
    "FP16": "float16",
    "BF16": "bfloat16",
    "FP32": "float",
    "FP64": "double",
    "BYTES": "string",
}
ECHO_INPUTS = ", ".join(f"{kind}[] in_{name}" for name, kind in TYPES.items())
ECHO_OUTPUTS = ", ".join(f"{kind}[] out_{name}" for name, kind in TYPES.items())
ECHO_NODES = "\n".join(f"out_{name} = Identity(in_{name})" for name in TYPES)

GRAPHS = [
    f"echo ({ECHO_INPUTS}) => ({ECHO_OUTPUTS}) {{ {ECHO_NODES} }}",
    """halves (float[n] x) => (float16[n] fp16, bfloat16[n] bf16, float sum) {
        fp16 = Cast<to = 10>(x)
        bf16 = Cast<to = 16>(x)
        sum = ReduceSum<keepdims = 0>(x)
    }""",
    "fixed (float[1, 4] x) => (float[1, 4] y) { y = Add(x, x) }",
    "add (float[n, m] a, float[n, m] b) => (float[n, m] y) { y = Add(a, b) }",
    "matmul (float[n, k] a, float[k, m] b) => (float[n, m] y) { y = MatMul(a, b) }",
    "concat (float[n, i] a, float[n, j] b) => (float[n, k] y) { y = Concat<axis = 1>(a, b) }",
    "gather (float[n] a, int64[k] b) => (float[k] y) { y = Gather(a, b) }",
    "elements (float[n] a, int64[k] b) => (float[k] y) { y = GatherElements(a, b) }",
    "reshape (float[n] a, int64[k] b) => (float[] y) { y = Reshape(a, b) }",
    "top (float[n] a, int64[1] b) => (float[k] y) { y, i = TopK(a, b) }",
    "divide (int64[n] a, int64[n] b) => (int64[n] y) { y = Div(a, b) }",
    "parse (string[n] a) => (float[n] y) { y = Cast<to = 1>(a) }",
    "zeros (int64[1] a) => (float[n] y) { y = ConstantOfShape(a) }",
    "constant () => (float[2] y) { y = Constant<value = float[2] {1, 2}>() }",
    """maybe (optional(float[n]) x) => (bool given, optional(float[n]) y) {
        given = OptionalHasElement(x)
        y = Identity(x)
    }""",
    """running (float[n, 1] x, int32[n, 1] start, bool[n, 1] end, float[n, 1] ready, int64[n, 1] id, float[n, k] past)
        => (float[n, 1] y, float[n, 3] flags, int64[n, 1] who, float[n, j] history) <int64[1] axes = {1}> {
        history = Concat<axis = 1>(past, x)
        sum = ReduceSum(history, axes)
        y = Tanh(sum)
        started = Cast<to = 1>(start)
        ended = Cast<to = 1>(end)
        flags = Concat<axis = 1>(started, ended, ready)
        who = Identity(id)
    }""",
    """words (string[1, 1] word, string[1, 1] id, string[1, k] past) => (string[1, j] all) {
        all = Concat<axis = 1>(past, id, word)
    }""",
    "unknown_op (float[n] x) => (float[n] y) { y = NoSuchOperator(x) }",
    """count (int64 steps) => (float y) <float zero = {0}, float one = {1}, bool always = {1}> {
        y = Loop(steps, always, zero) <body = step (int64 i, bool go, float sum) => (bool again, float next) {
            again = Identity(go)
            next = Add(sum, one)
        }>
    }""",
]

for graph in GRAPHS:
    model = parser.parse_model(HEADER + graph)
    onnx.save(model, HERE / f"{model.graph.name}.onnx")

# Classes that are not in ascending order, which scikit-learn never makes.
for name, key, labels in [
    ("zipmap_ints", onnx.TensorProto.INT64, {"classlabels_int64s": [5, -1, 3]}),
    ("zipmap_strings", onnx.TensorProto.STRING, {"classlabels_strings": ["é", "B", "a"]}),
]:
    model = parser.parse_model(f"{HEADER} {name} (float[n, 3] x) => () {{}}")
    model.graph.node.append(onnx.helper.make_node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", **labels))
    row = onnx.helper.make_map_type_proto(key, onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))
    model.graph.output.append(onnx.helper.make_value_info("y", onnx.helper.make_sequence_type_proto(row)))
    onnx.save(model, HERE / f"{name}.onnx")

# Gather reads its table where ONNX Runtime mapped it, while MatMul would repack its weights at load.
external = parser.parse_model(HEADER + "external (int64[n] x) => (float[n] y) { y = Gather(table, x) }")
external.graph.initializer.append(numpy_helper.from_array(3 * np.arange(1024, dtype=np.float32), "table"))
(HERE / "external.bin").unlink(missing_ok=True)  # saving appends to it
onnx.save(external, HERE / "external.onnx", save_as_external_data=True, location="external.bin")

rng = np.random.default_rng(0)
x = rng.normal(size=(60, 4)).astype(np.float32)
classes = x[:, :3].argmax(axis=1)
rows = x[:6]
expected = {}
for name, estimator, target, options in [
    ("sklearn_default", LogisticRegression(), classes * 10, None),
    ("sklearn_tensors", LogisticRegression(), classes * 10, {"zipmap": False}),
    ("sklearn_strings", LogisticRegression(), np.array(["owl", "cat", "émeu"])[classes], None),
    ("sklearn_binary", DecisionTreeClassifier(max_depth=2, random_state=0), classes % 2, None),
    ("sklearn_regressor", LinearRegression(), x.sum(axis=1), None),
]:
    estimator.fit(x, target)
    model = to_onnx(estimator, rows, name=name, options=options, target_opset=17)
    model.opset_import.sort(key=lambda opset: opset.domain)  # their order changes from run to run
    onnx.save(model, HERE / f"{name}.onnx")
    expected[name] = {"x": rows.ravel().tolist()}
    if hasattr(estimator, "predict_proba"):
        expected[name]["labels"] = [str(label) for label in estimator.predict(rows)]
        expected[name]["scores"] = estimator.predict_proba(rows).ravel().tolist()
    else:
        expected[name]["scores"] = estimator.predict(rows).tolist()
(HERE / "sklearn.json").write_text(json.dumps(expected) + "\n")
