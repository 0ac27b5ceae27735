# Fetches each flower's four measurements from store.py.
runtime: preprocess
op: http
inputs:  [{name: key, datatype: INT64, shape: [-1]}]
outputs: [{name: centimetres, datatype: FP64, shape: [-1, 4]}]
with:
  url: http://127.0.0.1:8100/flowers/{key}
  paths: {centimetres: "[sepal_length,sepal_width,petal_length,petal_width]"}
