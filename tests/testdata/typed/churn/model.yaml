typed: true
inputs:
  - {name: age, datatype: INT64}
  - {name: fee, datatype: FP32}
  - {name: city, datatype: BYTES}
