# Averages a text's token vectors into one `embedding` of length 1.
runtime: preprocess
op: pool
with: {mode: mean, normalize: true}
