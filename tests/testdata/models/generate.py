# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy==2.4.6", "onnx==1.24.0"]
# ///
"""Writes the ONNX models of the end-to-end tests, each into a folder of its name."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

HERE = Path(__file__).parent
HEADER = '<ir_version: 8, opset_import: ["": 17]>'

GRAPHS = [
    '"double" (float[rows, columns] x) => (float[rows, columns] y) { y = Add(x, x) }',
    "noop (float[rows, 4] x) => (float[rows, 4] y) { y = Identity(x) }",
    # Each row's result depends on the other rows, so requests must not be merged.
    """centre (float[rows, 4] x) => (float[rows, 4] y) {
        means = ReduceMean<axes = [0]>(x)
        y = Sub(x, means)
    }""",
    """lookup (int64[rows] index) => (float[rows] value) <float[3] table = {10, 20, 30}> {
        value = Gather(table, index)
    }""",
    "single (float[1, 4] x) => (float[1, 4] y) { y = Add(x, x) }",
    # Counts to `steps`, one iteration at a time.
    """slow (int64[1] steps) => (float[1] y) <float[1] zero = {0}, float[1] one = {1}, bool always = {1}> {
        count = Squeeze(steps)
        y = Loop(count, always, zero) <body = step (int64 i, bool go, float[1] sum) => (bool again, float[1] next) {
            again = Identity(go)
            next = Add(sum, one)
        }>
    }""",
]


def save(model, **options):
    onnx.checker.check_model(model, full_check=True)
    folder = HERE / model.graph.name
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx", **options)


for graph in GRAPHS:
    save(parser.parse_model(HEADER + graph))

external = parser.parse_model(HEADER + "external (float[rows, 4] x) => (float[rows, 4] y) { y = MatMul(x, w) }")
external.graph.initializer.append(numpy_helper.from_array(3 * np.eye(4, dtype=np.float32), "w"))
(HERE / "external" / "weights.bin").unlink(missing_ok=True)  # saving appends to it
save(external, save_as_external_data=True, location="weights.bin", size_threshold=0)
