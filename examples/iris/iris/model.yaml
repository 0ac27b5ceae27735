# Names a flower's species from its id. Both versions run at once, and the more confident one is believed.
runtime: ensemble
inputs:
  - {name: id, datatype: INT64, shape: [-1]}
steps:
  lookup:   {model: measurements, inputs: {key: id}}
  logistic: {model: classifier, version: 1, inputs: {x: lookup.centimetres}}
  bayes:    {model: classifier, version: 2, inputs: {x: lookup.centimetres}}
  best:     {combine: best, of: [logistic.probabilities, bayes.probabilities]}
  species:  {model: species, inputs: {scores: best.output}}
outputs:
  - {name: species, from: species.label}
  - {name: score, from: species.score}
  - {name: probabilities, from: best.output}
