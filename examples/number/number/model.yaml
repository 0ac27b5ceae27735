# Reads all the digits of one picture. `find` turns its one row into a row for each digit, and `gather` turns them back.
runtime: ensemble
inputs:
  - {name: image, datatype: BYTES, shape: [1], content_type: image/png}
steps:
  decode:   {model: decode, inputs: {image: image}}
  find:     {model: find, inputs: {picture: decode.pixels}}
  logistic: {model: logistic, inputs: {x: find.crops}}
  mlp:      {model: mlp, inputs: {x: find.crops}}
  forest:   {model: forest, inputs: {x: find.crops}}
  mean:     {combine: mean, of: [logistic.probabilities, mlp.probabilities, forest.probabilities]}
  label:    {model: label, inputs: {scores: mean.output}}
  gather:   {model: gather, inputs: {digits: label.label}}
outputs:
  - {name: number, from: gather.number}
  - {name: scores, from: label.score}
  - {name: boxes, from: find.boxes}
