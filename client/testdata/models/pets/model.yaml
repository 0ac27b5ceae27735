op: classify
with: {labels: [cat, dog, fish]}
