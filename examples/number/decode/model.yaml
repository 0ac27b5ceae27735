# Decodes a picture at its own size into `pixels`: FP32 [-1, 1, height, width], from 0 (black) to 1 (white).
runtime: preprocess
op: image
with: {color: gray, max_pixels: 4000000}
