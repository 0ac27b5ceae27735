from collections.abc import Iterator


class Model:
    def predict(self, prompt: str) -> Iterator[str]:
        for word in prompt.split():
            yield word + "|"
