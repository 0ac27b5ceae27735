# ResNet-50 in PyTorch. Each replica downloads the weights into this folder, beside model.py.
runtime: python
source: hf://microsoft/resnet-50
include: [config.json, model.safetensors]
inputs:  [{name: pixels, datatype: FP32, shape: [-1, 3, 224, 224]}]
outputs: [{name: logits, datatype: FP32, shape: [-1, 1000]}]
batch: {max_rows: 8}
