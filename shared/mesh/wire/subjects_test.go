package wire_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestModelsNeverShareAStreamOrSubject(t *testing.T) {
	seen := map[string]bool{}
	for _, model := range []string{"a", "a.1", "a-1", "a_1", "a1", "a.1.1"} {
		stream := wire.StreamName(infer.Live, model)
		require.NotContains(t, stream, ".")
		require.True(t, wire.IsQueue(stream))
		for _, name := range []string{stream, wire.LiveSubject(model, 1), wire.LiveSubject(model, 11)} {
			require.False(t, seen[name], name)
			seen[name] = true
		}
	}
	require.False(t, wire.IsQueue("OBJ_"+wire.RequestsBucket().Bucket))
}

func TestReserved(t *testing.T) {
	for _, subject := range []string{wire.LiveSubject("a", 1), wire.InferPrefix + "a", wire.DeleteSubject(infer.Live, "a")} {
		require.True(t, wire.Reserved(subject), subject)
	}
	require.False(t, wire.Reserved("_INBOX.abc"))
}

func TestHeaderIgnoresCase(t *testing.T) {
	headers := map[string][]string{"jetinfer-version": {"2", "3"}, wire.HeaderObject: {}}
	require.Equal(t, "2", wire.Header(headers, wire.HeaderVersion))
	require.Empty(t, wire.Header(headers, wire.HeaderObject))
	require.Empty(t, wire.Header(nil, wire.HeaderObject))
}
