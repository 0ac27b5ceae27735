sequence: {idle: 60s}
inputs: [{name: x, datatype: INT64, shape: [1]}]
outputs: [{name: total, datatype: INT64, shape: [1]}]
