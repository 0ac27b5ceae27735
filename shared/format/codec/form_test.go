package codec_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func TestAURLEncodedFormIsNotARawFile(t *testing.T) {
	for _, form := range []string{"text=hello+world", "text=hello world", "lang=en&text=hi", "text="} {
		_, err := codec.DecodePredict(textModel(), curlType+"; charset=UTF-8", []byte(form))
		require.ErrorContains(t, err, `form with the field "text"`, form)
		call, err := codec.DecodePredict(textModel(), "application/octet-stream", []byte(form))
		require.NoError(t, err)
		requireInputs(t, call, texts("text", tensor.Shape{1}, form))
	}
	for _, text := range []string{"e=mc2", "the text=here", "https://example.com/?a=1&text=b", "text"} {
		call, err := codec.DecodePredict(textModel(), curlType, []byte(text))
		require.NoError(t, err)
		requireInputs(t, call, texts("text", tensor.Shape{1}, text))
	}
}
