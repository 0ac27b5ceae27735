from typing import Any, TypedDict


class Message(TypedDict):
    role: str
    content: str | list[dict[str, Any]]


class Model:
    def predict(self, messages: list[Message]) -> str:
        content = messages[-1]["content"]
        return content if isinstance(content, str) else " and ".join(part["type"] for part in content)
