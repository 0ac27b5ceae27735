source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
