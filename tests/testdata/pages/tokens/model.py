"""Streams `text` a byte at a time, whatever characters that splits."""


class Model:
    def predict(self, inputs):
        for index, byte in enumerate(inputs["text"][0]):
            yield {"token": [bytes([byte])], "index": [index]}
