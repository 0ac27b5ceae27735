# Serves the digits example, which is in the image.
push:
  dir: /usr/share/jetinfer/digits
models:
  digits: {service: ensemble}
  pixels: {service: preprocess}
  label: {service: preprocess}
  logistic: {}
  mlp: {}
  forest: {}
