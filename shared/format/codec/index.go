package codec

import (
	"bytes"
	"encoding/json"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

// DecodeIndex reads a request for Triton's repository index, and reports whether it asks only for what is ready.
func DecodeIndex(body []byte) (onlyReady bool, err error) {
	var request struct {
		Ready bool `json:"ready"`
	}
	if text := bytes.TrimSpace(charset.Convert(body)); len(text) > 0 && json.Unmarshal(text, &request) != nil {
		return false, invalid(`the body must be empty, or an object such as {"ready": true}`)
	}
	return request.Ready, nil
}
