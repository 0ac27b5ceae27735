import asyncio
from collections.abc import AsyncIterator
from typing import Literal, TypedDict


class Message(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str


class Piece(TypedDict):
    text: str
    input_token_count: int
    output_token_count: int


class Model:
    async def predict(self, messages: list[Message], max_tokens: int = 1000, pause: float = 0) -> AsyncIterator[Piece]:
        """Repeats the words of a conversation, each of which counts as a token."""
        words = " ".join(message["content"] for message in messages).split()
        for i, word in enumerate(words[:max_tokens]):
            await asyncio.sleep(pause)
            if word == "refuse":
                raise ValueError("the parrot will not say that")
            if word == "fail":
                raise RuntimeError("the parrot has fallen")
            yield {"text": word + " ", "input_token_count": 0 if i else len(words), "output_token_count": 1}
