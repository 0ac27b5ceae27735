package child

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func FuzzCutValues(f *testing.F) {
	pieces := valuePieces(description{Version: 1}, codec.Values{JSON: []byte("{}"), Tensors: []tensor.Tensor{tensor.New("x", tensor.Shape{1}, []float32{1})}})
	f.Add(bytes.Join(pieces, nil)[headerSize:])
	f.Fuzz(func(t *testing.T, body []byte) {
		_, values, err := cutValues(body)
		if err != nil {
			return
		}
		require.True(t, bytes.Contains(body, values.JSON))
		for _, each := range values.Tensors {
			require.NoError(t, each.Validate())
		}
	})
}

// Whatever a model's code writes to the socket, a frame is just the bytes that were sent.
func FuzzReadFrame(f *testing.F) {
	for kind, body := range map[frameKind]string{kindDone: "\x00\x00\x00\x00", kindProgress: "12345678", kindFailed: `{"Message": "a\nb", "Traceback": "c"}`} {
		message := append(make([]byte, headerSize), body...)
		putHeader(message, kind, 1)
		f.Add(message)
	}
	f.Add([]byte("\x08\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x40\x00\x00\x00\x00a"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		var got frame
		var err error
		// The added size allows for twice what is trusted.
		if infertest.Proportionate(t, len(sent)+trustedSize/256, func() { got, err = readFrame(bytes.NewReader(sent), 1) }); err != nil {
			return
		}
		message := append(make([]byte, headerSize), got.body...)
		putHeader(message, got.kind, 1)
		require.True(t, bytes.HasPrefix(sent, message))
		require.Contains(t, got.failure().summarized(), got.failure().Traceback)
	})
}
