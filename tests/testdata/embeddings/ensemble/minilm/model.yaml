# Gives each token a vector of 384 numbers. The signature is read from the file.
source: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
# Texts of different lengths share a batch. The mask's zeros hide the padding from the model.
batch:
  pad: {input_ids: 0, attention_mask: 0, token_type_ids: 0}
