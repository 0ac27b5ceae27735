package codec_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func TestDecodeIndex(t *testing.T) {
	const ready = `{"ready": true}` + "\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(ready)
	require.NoError(t, err)
	for body, want := range map[string]bool{"": false, "\ufeff\n": false, "{}": false, ready: true, "\ufeff" + ready: true, wide: true} {
		got, err := codec.DecodeIndex([]byte(body))
		require.NoError(t, err, "%q", body)
		require.Equal(t, want, got, "%q", body)
	}
	_, err = codec.DecodeIndex([]byte(`{"ready": "yes"}`))
	require.ErrorContains(t, err, "must be empty, or an object")
}
