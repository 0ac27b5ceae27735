inputs:
  - {name: text, datatype: BYTES, shape: [1]}
  - {name: files, datatype: BYTES, shape: [-1], optional: true, content_type: application/octet-stream}
  - {name: pairs, datatype: INT64, shape: [-1, 2], optional: true}
outputs:
  - {name: <i>echo</i>, datatype: BYTES, shape: [1]}
  - {name: note, datatype: BYTES, shape: [1]}
  - {name: files, datatype: BYTES, shape: [-1], optional: true, content_type: application/octet-stream}
  - {name: pairs, datatype: INT64, shape: [-1, 2], optional: true}
