from typing import TypedDict


class Entity(TypedDict):
    word: str
    score: float


class Model:
    """Finds names."""

    def predict(self, text: str, top_k: int = 3) -> list[Entity]:
        """Lists the words that start with a capital.

        Args:
            text: What to search,
                in any language.
            top_k: The most to list.
        """
        if text == "wrong":
            return [{"word": "Ada", "score": "high"}]
        return [{"word": word, "score": 0.5} for word in text.split() if word.istitle()][:top_k]
