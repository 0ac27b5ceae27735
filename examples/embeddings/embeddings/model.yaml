# This repository is only an ONNX export, so these lines say what sentence-transformers' own files would.
source: hf://Xenova/all-MiniLM-L6-v2
pooling: mean
parameters: {normalize: true, max_length: 256}
