inputs:  [{name: text, datatype: BYTES, shape: [1]}]
outputs: [{name: echo, datatype: BYTES, shape: [1]}]
tasks: {attempts: 1}
