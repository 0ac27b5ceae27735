"""Streams the words of `text`. At `again` it goes on until the reader leaves, and at `fail` it fails."""

import time


class Model:
    def predict(self, inputs):
        for word in inputs["text"][0].decode().split():
            if word == "fail":
                raise RuntimeError("out of words")
            yield {"word": [word + " "]}
            while word == "again":
                time.sleep(0.1)
                yield {"word": ["and again "]}
