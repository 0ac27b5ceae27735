package pretrained

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzSafetensors(f *testing.F) {
	f.Add([]byte("\x1c\x00\x00\x00\x00\x00\x00\x00" + `{"w":{"data_offsets":[0,4]}}1234`))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff{}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if checkContent(bytes.NewReader(data), int64(len(data)), ".safetensors") == nil {
			require.Error(t, checkContent(bytes.NewReader(data[:len(data)-1]), int64(len(data)-1), ".safetensors"), "no part of a whole file is whole")
		}
	})
}
