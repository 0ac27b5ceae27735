"""Unlike version 2, gives all words in one answer."""


class Model:
    def predict(self, inputs):
        return {"words": inputs["sentence"][0].split()}
