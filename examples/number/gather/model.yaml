# Any number of digits in, one text out. It does not batch, so it gets a picture's digits all at once, even none.
runtime: python
service: preprocess
inputs:  [{name: digits, datatype: BYTES, shape: [-1]}]
outputs: [{name: number, datatype: BYTES, shape: [1], content_type: text/plain}]
