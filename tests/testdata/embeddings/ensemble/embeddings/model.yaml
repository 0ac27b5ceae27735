# Turns each text into a sentence embedding.
runtime: ensemble
inputs:
  - {name: text, datatype: BYTES, shape: [-1]}
steps:
  tokens:
    model: tokenize
    inputs: {text: text}
  encode:
    model: minilm
    inputs:
      input_ids: tokens.input_ids
      attention_mask: tokens.attention_mask
      token_type_ids: tokens.token_type_ids
  pool:
    model: pool
    inputs: {hidden: encode.last_hidden_state, attention_mask: tokens.attention_mask}
outputs:
  - {name: embedding, from: pool.embedding}
