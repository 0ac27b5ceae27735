class Model:
    def predict(self, prompt: str) -> str:
        return prompt.upper()
