import asyncio
from collections.abc import AsyncIterator
from typing import TypedDict


class Letter(TypedDict):
    letter: str
    code: int


class Model:
    async def load(self, context):
        self.loop = asyncio.get_running_loop()

    async def predict(self, text: str) -> AsyncIterator[Letter]:
        for letter in text:
            await self.loop.run_in_executor(None, str)
            yield {"letter": letter, "code": ord(letter)}
