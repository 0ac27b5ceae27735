class Model:
    def predict(self, text: str) -> list[float]:
        return [float(len(text)), 1.0]
