inputs: [{name: text, datatype: BYTES, shape: [1]}]
outputs: [{name: told, datatype: BYTES, shape: [1]}]
tasks: {attempts: 1}
