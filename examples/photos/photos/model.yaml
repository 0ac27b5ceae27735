# Says what a photo shows.
runtime: ensemble
inputs:
  - {name: image, datatype: BYTES, shape: [-1], content_type: image/jpeg}
steps:
  crop:   {model: crop, inputs: {image: image}}
  resnet: {model: resnet, inputs: {pixels: crop.pixels}}
  top5:   {model: top5, inputs: {scores: resnet.logits}}
outputs:
  - {name: labels, from: top5.label}
  - {name: scores, from: top5.score}
