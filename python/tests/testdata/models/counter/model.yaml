inputs: [{name: name, datatype: BYTES, shape: [1]}, {name: seconds, datatype: FP64, shape: [1], optional: true}]
outputs: [{name: runs, datatype: INT64, shape: [1]}]
