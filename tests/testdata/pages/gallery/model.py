"""Gives `n` files and `n` long lines, a drawing with a script in it, and scores of which two are small."""

DRAWING = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">'
    '<circle cx="4" cy="4" r="4"/><script>console.error("ran")</script></svg>'
)


class Model:
    def predict(self, inputs):
        numbers = range(1, int(inputs["n"][0]) + 1)
        return {
            "scans": [b"II*\0scan %d" % n for n in numbers],
            "drawing": [DRAWING],
            "lines": ["word " * 1000 + str(n) for n in numbers],
            "scores": [0.008, 0.00003, 0.99197],
        }
