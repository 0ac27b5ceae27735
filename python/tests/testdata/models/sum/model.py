class Model:
    def predict(self, inputs, state):
        state["total"] = state.get("total", 0) + inputs["x"]
        return {"total": state["total"]}
