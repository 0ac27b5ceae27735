# DistilGPT2 in PyTorch. Each replica downloads the weights into this folder, beside model.py.
runtime: python
source: hf://distilbert/distilgpt2
include: [config.json, model.safetensors, tokenizer.json, tokenizer_config.json]
streaming: true
inputs:  [{name: prompt, datatype: BYTES, shape: [1], content_type: text/plain}]
outputs: [{name: text, datatype: BYTES, shape: [1], content_type: text/plain}]
parameters: {max_tokens: 32, temperature: 0}
