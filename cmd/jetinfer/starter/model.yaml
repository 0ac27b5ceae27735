# The signature. In a shape, -1 is any size.
inputs:
  - {name: x, datatype: FP32, shape: [-1, 4]}
outputs:
  - {name: y, datatype: FP32, shape: [-1]}

# Merge waiting requests into one call of predict. Remove this unless rows are
# independent, with one row out for each row in.
batch: {max_rows: 32}

# Given to load as context.parameters.
parameters: {weights: [1, 2, 3, 4]}

# Each instance answers this request before it takes work. Keep it in step with the inputs.
warmup: samples/request.json
