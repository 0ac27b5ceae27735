from collections.abc import AsyncIterator
from typing import Any

import numpy as np

CANDIDATES, KEPT = 5, 1


class Model:
    async def load(self, context: Any) -> None:
        self.embed, self.rerank, self.writer = (context.model(name) for name in ("embed", "rerank", "writer"))
        self.passages = (context.dir / "passages.txt").read_text(encoding="utf-8").splitlines()
        self.index = np.array((await self.embed.apredict(text=self.passages))["embedding"])

    async def predict(self, question: str) -> AsyncIterator[str]:
        """Answers a question about the Harbour Lane library from its handbook."""
        vector = (await self.embed.apredict(text=question))["embedding"]
        nearest = [self.passages[i] for i in np.argsort(-(self.index @ vector))[:CANDIDATES]]

        scores = (await self.rerank.apredict(query=question, document=nearest))["score"]
        best = "\n".join(nearest[i] for i in np.argsort(scores)[::-1][:KEPT])

        prompt = f"{best}\n\nAnswer in one sentence, from the text above: {question}"
        async for piece in self.writer.astream(prompt=prompt):
            yield piece["output"]
