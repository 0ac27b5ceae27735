from collections.abc import AsyncIterator
from typing import Any, TypedDict

import numpy as np

CANDIDATES = 3


class Message(TypedDict):
    role: str
    content: str


class Model:
    async def load(self, context: Any) -> None:
        self.embed, self.rerank, self.smol = (context.model(name) for name in ("embed", "rerank", "smol"))
        self.notes = (context.dir / "notes.txt").read_text(encoding="utf-8").splitlines()
        self.index = np.array((await self.embed.apredict(text=self.notes))["embedding"])

    async def predict(
        self, messages: list[Message], temperature: float = 0, max_tokens: int = 64
    ) -> AsyncIterator[str]:
        """Answers a customer of a bicycle shop from the shop's notes."""
        *history, last = messages
        question = last["content"]
        vector = (await self.embed.apredict(text=question))["embedding"]
        nearest = [self.notes[i] for i in np.argsort(-(self.index @ vector))[:CANDIDATES]]
        scores = (await self.rerank.apredict(query=question, document=nearest))["score"]

        asked = f"{nearest[np.argmax(scores)]}\n\nAnswer in one sentence, from the text above: {question}"
        conversation = [*history, {"role": "user", "content": asked}]
        async for piece in self.smol.astream(messages=conversation, temperature=temperature, max_tokens=max_tokens):
            yield piece["text"]
