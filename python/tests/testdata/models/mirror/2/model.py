import json


class Model:
    def predict(self, inputs, parameters):
        if "fail" in parameters:
            raise {"refuse": ValueError, "break": RuntimeError}[parameters["fail"]]("as asked")
        return {**inputs, "parameters": json.dumps(dict(parameters))}
