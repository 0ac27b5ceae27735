streaming: true
inputs:  [{name: text, datatype: BYTES, shape: [1], content_type: text/plain}]
outputs: [{name: word, datatype: BYTES, shape: [1], content_type: text/plain}]
