# Decodes a photo into `pixels`, FP32 [-1, 3, 224, 224], as the model's preprocessor_config.json asks.
runtime: preprocess
op: image
with:
  resize: 256
  filter: bicubic
  crop: 224
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
