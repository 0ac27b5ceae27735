# Turns three `scores` into the best `label` and its `score`.
runtime: preprocess
op: classify
with:
  labels: [setosa, versicolor, virginica]
