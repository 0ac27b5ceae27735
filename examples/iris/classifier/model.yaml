# The versions share the files at this level. Each brings its own algorithm.py.
runtime: python
inputs:  [{name: centimetres, datatype: FP32, shape: [-1, 4]}]
outputs: [{name: probabilities, datatype: FP32, shape: [-1, 3]}]
batch: {max_rows: 256}
