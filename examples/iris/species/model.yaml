# Turns three `scores` into the best `label` and its `score`.
runtime: preprocess
op: classify
inputs: [{name: scores, datatype: FP64, shape: [-1, 3]}]
with:
  labels: [setosa, versicolor, virginica]
