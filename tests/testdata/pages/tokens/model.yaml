streaming: true
inputs:  [{name: text, datatype: BYTES, shape: [1]}]
outputs: [{name: token, datatype: BYTES, shape: [1]}, {name: index, datatype: INT64, shape: [1]}]
