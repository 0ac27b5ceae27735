import collections
import time


class Model:
    def load(self, context):
        self.runs = collections.Counter()

    def predict(self, inputs):
        time.sleep(inputs.get("seconds", [0])[0])
        self.runs[inputs["name"][0]] += 1
        return {"runs": self.runs[inputs["name"][0]]}
