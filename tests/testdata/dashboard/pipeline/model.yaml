inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]
steps:
  first:  {model: double, inputs: {x: x}}
  ponder: {model: slow, inputs: {x: first.y}}
  aside:  {model: double, inputs: {x: x}, when: "max(first.y) > 0"}
  both:   {combine: mean, of: [ponder.y, aside.y]}
outputs: [{name: y, from: both.output}]
