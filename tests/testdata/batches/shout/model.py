import asyncio
from typing import TypedDict


class Answer(TypedDict):
    text: str
    input_token_count: int
    output_token_count: int


class Model:
    async def predict(self, prompt: str) -> Answer:
        """Repeats a prompt in capitals. One that begins with "sleep" and a number takes that many seconds."""
        words = prompt.split() or [""]
        if words[0] == "refuse":
            raise ValueError("that cannot be shouted")
        if words[0] == "sleep":
            await asyncio.sleep(float(words[1]))
        return {"text": prompt.upper(), "input_token_count": len(words), "output_token_count": 1}
