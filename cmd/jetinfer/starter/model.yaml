# This file is optional. The signature comes from the type hints in model.py.

# Given to load as context.parameters.
parameters: {words: [free, prize, winner]}

# Each instance answers this request before it takes work. Keep it in step with the inputs.
warmup: samples/request.json
