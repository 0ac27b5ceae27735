inputs:  [{name: sentence, datatype: BYTES, shape: [1], content_type: text/plain}]
outputs: [{name: words, datatype: BYTES, shape: [-1], content_type: text/plain}]
