op: image
with: {resize: [2, 2], color: gray, datatype: UINT8}
