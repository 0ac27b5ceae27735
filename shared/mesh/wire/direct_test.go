package wire_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestFramesOfTheDirectLaneKeepTheirFields(t *testing.T) {
	for _, frame := range []wire.Frame{{RequestID: "a", Declined: true}, {RequestID: "b", Room: wire.Room{Free: 3, Held: 70_000}}} {
		body := wire.EncodeFrames(frame)
		require.LessOrEqual(t, len(body), frame.Size())
		decoded, err := wire.DecodeFrames(body)
		require.NoError(t, err)
		require.Equal(t, []any{frame.Declined, frame.Room}, []any{decoded[0].Declined, decoded[0].Room})
	}
}

// FuzzDirectSenders checks that no query or grant can make its reader publish outside the sender's own subjects.
func FuzzDirectSenders(f *testing.F) {
	for _, name := range []string{"a1", "", "a.b", ">", "a b", strings.Repeat("a", wire.MaxNameLength+1)} {
		f.Add([]byte(`{"inbox": "` + name + `", "replica": "` + name + `", "version": 1}`))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		const token = `^[0-9A-Za-z]{1,512}$`
		if query, err := wire.DecodeRoomQuery(body); err == nil {
			require.Regexp(t, token, query.Inbox)
		}
		if grant, err := wire.DecodeGrant(body); err == nil {
			require.Regexp(t, token, grant.Replica)
		}
	})
}
