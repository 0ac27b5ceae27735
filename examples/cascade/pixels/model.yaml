# Decodes an image into `pixels`: FP32 [-1, 1, 8, 8], from 0 (black) to 1 (white).
runtime: preprocess
op: image
with: {resize: [8, 8], color: gray}
