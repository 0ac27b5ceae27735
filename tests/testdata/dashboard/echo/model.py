"""Answers with what it was given, so that a test sees what a form sent."""


class Model:
    def predict(self, inputs, parameters):
        text = inputs["text"][0]
        if text.startswith(b"refuse"):
            raise ValueError(text.decode())
        return {
            "<i>echo</i>": [text],
            "note": [str(parameters.get("note", "none"))],
            "files": inputs.get("files"),
            "pairs": inputs.get("pairs"),
        }
