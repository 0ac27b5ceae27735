streaming: true
inputs: [{name: text, datatype: BYTES, shape: [1]}]
outputs: [{name: word, datatype: BYTES, shape: [1]}, {name: score, datatype: FP32, shape: [1]}]
