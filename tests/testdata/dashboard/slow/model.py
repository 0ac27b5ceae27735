import time


class Model:
    def predict(self, inputs):
        time.sleep(0.1)
        return {"y": inputs["x"]}
