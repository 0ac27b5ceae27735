class Model:
    def predict(self, inputs):
        for word in inputs["text"][0].split(b" "):
            if word == b"fail":
                raise RuntimeError("as asked")
            while word == b"forever":
                yield {"word": word, "score": 0}
            yield {"word": word, "score": float("-inf")}
