class Model:
    def predict(self, inputs):
        raise ValueError("no errands today")
