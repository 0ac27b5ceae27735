# Turns ten `scores` into the best `label` and its `score`.
runtime: preprocess
op: classify
with:
  labels: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]
