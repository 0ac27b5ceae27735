"""Continues a text, and sends each piece as soon as it is known."""

from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

# What the tokenizer makes of a character whose last bytes are still to come.
INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class Model:
    def load(self, context: Any) -> None:
        self.device = context.device
        self.tokenizer = AutoTokenizer.from_pretrained(context.dir)
        self.network = AutoModelForCausalLM.from_pretrained(context.dir).to(self.device).eval()

    def predict(self, inputs: dict[str, Any], parameters: dict[str, Any]) -> Iterator[dict[str, str]]:
        max_tokens, temperature = parameters["max_tokens"], parameters["temperature"]
        if type(max_tokens) is not int or max_tokens < 1:
            raise ValueError(f"max_tokens must be a whole number above 0, not {max_tokens!r}")
        if type(temperature) not in (int, float) or not (temperature == 0 or 0.01 <= temperature <= 100):
            raise ValueError(f"temperature must be 0, or a number from 0.01 to 100, not {temperature!r}")
        prompt = self.tokenizer.encode(inputs["prompt"].item().decode()) or [self.tokenizer.bos_token_id]
        limit = self.network.config.max_position_embeddings
        if len(prompt) + max_tokens > limit:
            raise ValueError(
                f"the prompt's {len(prompt)} tokens and max_tokens {max_tokens} exceed the model's {limit}; "
                "shorten the prompt or lower max_tokens"
            )
        for text in self.pieces(self.tokens(prompt, max_tokens, temperature)):
            yield {"text": text}

    def tokens(self, prompt: list[int], max_tokens: int, temperature: float) -> Iterator[int]:
        """The cache holds the keys and values of earlier tokens, so each step feeds only the newest."""
        unseen, cache = prompt, None
        for _ in range(max_tokens):
            with torch.inference_mode():
                ids = torch.tensor([unseen], device=self.device)
                result = self.network(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
            logits = result.logits[0, -1]
            token = int(torch.multinomial((logits / temperature).softmax(0), 1) if temperature else logits.argmax())
            if token == self.tokenizer.eos_token_id:
                return
            yield token
            unseen, cache = [token], result.past_key_values

    def pieces(self, tokens: Iterator[int]) -> Iterator[str]:
        """A token is a run of bytes, so one that ends inside a character waits for the next."""
        held: list[int] = []
        for token in tokens:
            held.append(token)
            text = self.tokenizer.decode(held, clean_up_tokenization_spaces=False)
            if not text.endswith(INCOMPLETE):
                yield text
                held.clear()
        if held:
            yield text
