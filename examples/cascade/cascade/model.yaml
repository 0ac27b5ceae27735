# Reads a handwritten digit with the cheapest classifier, and asks the other two only where that one is unsure.
runtime: ensemble
inputs:
  - {name: image, datatype: BYTES, shape: [-1], content_type: image/png}
parameters: {threshold: 0.9}
steps:
  prep:     {model: pixels, inputs: {image: image}}
  logistic: {model: logistic, inputs: {x: prep.pixels}}
  mlp:
    model: mlp
    inputs: {x: prep.pixels}
    when: &unsure max(logistic.probabilities) < parameters.threshold
  forest:
    model: forest
    inputs: {x: prep.pixels}
    when: *unsure
  # Each row is the mean of the members that ran for it.
  mean:     {combine: mean, of: [logistic.probabilities, mlp.probabilities, forest.probabilities]}
  label:    {model: label, inputs: {scores: mean.output}}
outputs:
  - {name: digit, from: label.label}
  - {name: score, from: label.score}
  - {name: probabilities, from: mean.output}
