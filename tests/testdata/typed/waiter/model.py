import asyncio
from collections.abc import AsyncIterator


class Model:
    async def load(self, context):
        self.arrived, self.all = 0, asyncio.Event()

    async def predict(self, among: int) -> AsyncIterator[dict[str, int]]:
        """Answers only once that many calls have begun."""
        self.arrived += 1
        if self.arrived >= among:
            self.all.set()
        await self.all.wait()
        yield {"among": among}
