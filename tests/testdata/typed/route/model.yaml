inputs:
  - {name: text, datatype: BYTES, shape: [-1]}
steps:
  embed: {model: batcher, inputs: {text: text}}
  measure: {model: shapes, inputs: {values: embed.embedding}}
  names: {model: ner, inputs: {text: text}, when: measure.big}
  either: {combine: first, of: [names.output, text]}
outputs:
  - {name: big, from: measure.big}
  - {name: names, from: either.output}
