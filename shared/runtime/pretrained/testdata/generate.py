# /// script
# dependencies = ["onnx==1.24.0"]
# ///
"""Writes the smallest file that has the signature of an exported encoder."""

from pathlib import Path

import onnx

TEXT = """
<ir_version: 8, opset_import: ["": 17]>
encoder (int64[rows, tokens] input_ids) => (float[rows, tokens, 8] last_hidden_state)
<float[1, 8] table = {1, 2, 3, 4, 5, 6, 7, 8}> { last_hidden_state = Gather(table, input_ids) }
"""
onnx.save(onnx.parser.parse_model(TEXT), Path(__file__).with_name("encoder.onnx"))
