inputs: [{name: count, datatype: INT64, shape: [1]}]
outputs: [{name: n, datatype: INT64, shape: [1]}]
streaming: true
