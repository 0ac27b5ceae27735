from typing import Any, TypedDict


class Answer(TypedDict):
    text: str
    tool_calls: list[dict[str, Any]]


class Model:
    def predict(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]] | None = None) -> Answer:
        """Calls the first tool with the last message, and then repeats what the tool has said."""
        last = messages[-1]
        if tools and last["role"] == "user":
            return {
                "text": "",
                "tool_calls": [{"name": tools[0]["function"]["name"], "arguments": {"city": last["content"]}}],
            }
        asked = messages[-2]["tool_calls"][0]["id"]
        return {"text": f"{last['content']}, for the call: {last['tool_call_id'] == asked}", "tool_calls": []}
