# /// script
# requires-python = ">=3.11"
# dependencies = ["onnx==1.24.0"]
# ///
"""Writes the models that make a large tensor inside an ensemble, and a small one of it again."""

from pathlib import Path

import onnx
from onnx import parser

HERE = Path(__file__).parent
HEADER = '<ir_version: 8, opset_import: ["": 17]>'

GRAPHS = [
    """widen (float[rows, 4] x) => (float[rows, 65536] y) <int64[2] repeats = {1, 16384}> {
        y = Tile(x, repeats)
    }""",
    "wide (float[rows, 65536] x) => (float[rows, 65536] y) { y = Identity(x) }",
    """narrow (float[rows, 65536] x) => (float[rows, 4] y) <int64[4] last = {65532, 65533, 65534, 65535}> {
        y = Gather<axis = 1>(x, last)
    }""",
]

for graph in GRAPHS:
    model = parser.parse_model(HEADER + graph)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, HERE / f"{model.graph.name}.onnx")
