# /// script
# requires-python = ">=3.11"
# dependencies = ["onnx==1.24.0"]
# ///
"""Writes three small dense layers that make a chain, and a no-op for a tensor of an image's size."""

from pathlib import Path

import onnx
from onnx import parser

HERE = Path(__file__).parent
HEADER = '<ir_version: 8, opset_import: ["": 17]>'


def dense(layer: int, row: str, inputs: int, outputs: int) -> str:
    # The benchmark checks answers with the same formula.
    weights = ", ".join(
        str(((7 * i + 13 * j + 5 * layer) % 17 - 8) / 16) for i in range(inputs) for j in range(outputs)
    )
    return f"""dense{layer} (float[rows, {row}] x) => (float[rows, {outputs}] y)
    <float[{inputs}, {outputs}] weights = {{{weights}}}> {{
        flat = Flatten(x)
        sums = MatMul(flat, weights)
        y = Tanh(sums)
    }}"""


GRAPHS = [
    dense(0, "1, 8, 8", 64, 32),
    dense(1, "32", 32, 16),
    dense(2, "16", 16, 10),
    "large (float[rows, 150528] x) => (float[rows, 150528] y) { y = Identity(x) }",
]

for graph in GRAPHS:
    model = parser.parse_model(HEADER + graph)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, HERE / f"{model.graph.name}.onnx")
