# Reads a handwritten digit, white on black. The three classifiers run in parallel.
runtime: ensemble
inputs:
  - {name: image, datatype: BYTES, shape: [-1], content_type: image/png}
steps:
  prep:     {model: pixels, inputs: {image: image}}
  logistic: {model: logistic, inputs: {x: prep.pixels}}
  mlp:      {model: mlp, inputs: {x: prep.pixels}}
  forest:   {model: forest, inputs: {x: prep.pixels}}
  mean:     {combine: mean, of: [logistic.probabilities, mlp.probabilities, forest.probabilities]}
  label:    {model: label, inputs: {scores: mean.output}}
outputs:
  - {name: digit, from: label.label}
  - {name: score, from: label.score}
  - {name: probabilities, from: mean.output}
