inputs: [{name: n, datatype: INT64, shape: [1]}]
outputs:
  - {name: scans, datatype: BYTES, shape: [-1], content_type: image/tiff}
  - {name: drawing, datatype: BYTES, shape: [1], content_type: image/svg+xml}
  - {name: lines, datatype: BYTES, shape: [-1]}
  - {name: scores, datatype: FP32, shape: [3]}
