inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]
steps:
  a: {model: double, inputs: {x: x}}
  b: {model: double, inputs: {x: a.y}}
  c: {model: double, inputs: {x: b.y}}
  d: {model: double, inputs: {x: c.y}}
  e: {model: double, inputs: {x: d.y}}
outputs: [{name: y, from: e.y}]
