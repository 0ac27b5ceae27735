inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]
steps:
  only: {model: double, inputs: {x: x}}
outputs: [{name: y, from: only.y}]
