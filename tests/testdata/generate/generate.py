# /// script
# requires-python = ">=3.11"
# dependencies = ["torch==2.16.0", "transformers==5.27.1"]
# ///
"""Writes what transformers' own greedy generate() makes of a few prompts."""

import json
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

HERE = Path(__file__).resolve().parent
MODEL = "distilbert/distilgpt2"
SAMPLE = json.loads((HERE.parents[2] / "examples/generate/samples/prompt.json").read_text())["prompt"]
SPLIT = "日本語 日本語 日本語 日本語 日本語"
CASES = {
    "sample": (SAMPLE, 32),
    "split characters": (SPLIT, 21),
    "cut inside a character": (SPLIT, 1),
    "end of text": ("Thanks for reading. Follow us on Twitter and Facebook for more updates.", 32),
    "empty prompt": ("", 8),
}

tokenizer = AutoTokenizer.from_pretrained(MODEL)
network = AutoModelForCausalLM.from_pretrained(MODEL)
cases = {}
for name, (prompt, max_tokens) in CASES.items():
    inputs = tokenizer(prompt or tokenizer.bos_token, return_tensors="pt")
    ids = network.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)[0, inputs.input_ids.shape[1] :]
    ids = ids[ids != tokenizer.eos_token_id]
    text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
    cases[name] = {"prompt": prompt, "max_tokens": max_tokens, "tokens": len(ids), "text": text}
(HERE / "reference.json").write_text(json.dumps(cases, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
