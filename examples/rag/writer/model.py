from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


class Model:
    def load(self, context: Any) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(context.dir)
        self.network = AutoModelForCausalLM.from_pretrained(context.dir, dtype=torch.float32).eval()

    def predict(self, prompt: str, max_tokens: int = 64) -> Iterator[str]:
        """Replies to a message with the likeliest tokens."""
        chat = [{"role": "user", "content": prompt}]
        unseen = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")["input_ids"]
        if unseen.shape[1] + max_tokens > self.network.config.max_position_embeddings:
            raise ValueError("the prompt and max_tokens exceed the model's context; shorten either")
        cache, held = None, []
        for _ in range(max_tokens):
            with torch.inference_mode():
                result = self.network(unseen, cache=cache, use_cache=True, logits_to_keep=1)
            unseen, cache = result.logits.argmax(-1), result.cache
            if unseen.item() == self.tokenizer.eos_token_id:
                return
            held.append(unseen.item())
            text = self.tokenizer.decode(held)
            # A token that ends inside a character waits for the next.
            if not text.endswith("\N{REPLACEMENT CHARACTER}"):
                yield text
                held.clear()
