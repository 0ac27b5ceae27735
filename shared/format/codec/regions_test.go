package codec_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func FuzzRepositoryBodies(f *testing.F) {
	for _, seed := range []string{``, `{"parameters": {"unload_dependents": true}}`, `{"key": "/a", "offset": -1}`, `{"key": "/a", "byte_size": 8}`, `[`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		_, badLoad := codec.DecodeLoad(body)
		_, badRegistration := codec.DecodeRegistration(body)
		for _, err := range []error{badLoad, badRegistration} {
			require.True(t, err == nil || infer.HasCode(err, infer.InvalidInput), err)
		}
	})
}

func TestAMisplacedUnloadParameterIsNotDropped(t *testing.T) {
	_, err := codec.DecodeLoad([]byte(`{"unload_dependents": true}`))
	requireError(t, err, infer.InvalidInput, `{"parameters":`)
	parameters, err := codec.DecodeLoad([]byte("\xef\xbb\xbf{\"parameters\": {\"unload_dependents\": true}}\r\n"))
	require.NoError(t, err)
	require.Equal(t, map[string]any{"unload_dependents": true}, parameters)
}
