# Turns logits into the five likeliest labels. Their names are the `id2label` of the model's config.json.
runtime: preprocess
op: classify
source: hf://microsoft/resnet-50/config.json
with: {labels: config.json, softmax: true, top_k: 5}
