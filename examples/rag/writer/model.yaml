# Each replica downloads the weights into this folder, beside model.py.
source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
include: [config.json, model.safetensors, tokenizer.json, tokenizer_config.json]
