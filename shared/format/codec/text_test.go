package codec_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func TestOnlyWhatIsCalledTextIsDecoded(t *testing.T) {
	const wide, czech = "\xff\xfeP\x00\x59\x01", "a\nP\xf8"
	for _, c := range []struct {
		declared, sent string
		isText         bool
	}{
		{"text/plain", curlType, true},
		{"", "text/plain; charset=utf-16", true},
		{"", curlType, false},
		{"", rawType, false},
		{"audio/pcm", "text/plain", false},
		{"application/xml", curlType, false},
	} {
		info := input("text", tensor.Bytes, -1)
		info.ContentType = c.declared
		for _, decode := range []func(string) (codec.Call, error){
			func(content string) (codec.Call, error) { return codec.Decode(model(info), c.sent, []byte(content)) },
			func(content string) (codec.Call, error) {
				part := "--Edge\r\nContent-Disposition: form-data; name=text\r\nContent-Type: " + c.sent + "\r\n\r\n" + content + "\r\n"
				return codec.Decode(model(info), formType, form(part))
			},
		} {
			call, err := decode(wide)
			require.NoError(t, err)
			_, err = decode(czech)
			if c.isText {
				requireInputs(t, call, texts("text", tensor.Shape{1}, "Př"))
				requireError(t, err, infer.InvalidInput, `input "text": line 2 is not UTF-8 text`)
			} else {
				requireInputs(t, call, texts("text", tensor.Shape{1}, wide))
				require.NoError(t, err)
			}
		}
	}
}
