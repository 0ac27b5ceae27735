# One picture in, any number of digits out. Rows do not match one for one, so it must not declare `batch`.
runtime: python
service: preprocess
inputs:
  - {name: picture, datatype: FP32, shape: [1, 1, -1, -1]}
outputs:
  - {name: crops, datatype: FP32, shape: [-1, 1, 8, 8]}
  - {name: boxes, datatype: INT32, shape: [-1, 4]}
