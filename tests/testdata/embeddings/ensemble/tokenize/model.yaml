# Turns `text` into token ids. sentence-transformers cuts this model's texts at 256 tokens.
runtime: preprocess
op: tokenize
source: hf://Xenova/all-MiniLM-L6-v2/tokenizer.json
with: {max_length: 256}
