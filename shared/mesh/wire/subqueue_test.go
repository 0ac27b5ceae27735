package wire_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestSubqueueNamesAreStoredData(t *testing.T) {
	t.Parallel()
	for name, share := range map[string]infer.Share{"3": {}, "3_low": {Priority: infer.Low}, "3_normal_my_shop": {Key: "my_shop"}, "3_high_a": {Priority: infer.High, Key: "a"}} {
		require.Equal(t, name, wire.NewSubqueue(3, share).Name())
	}
	require.Equal(t, wire.LiveSubject("a.b", 3), wire.Subqueue{Version: 3}.Subject(infer.Live, "a.b"))
	require.NotEqual(t, wire.NewSubqueue(1, infer.Share{Key: "Shop"}), wire.NewSubqueue(1, infer.Share{Key: "shop"}))
}

func FuzzSubqueue(f *testing.F) {
	for _, seed := range []string{"", "shop", "Shop", "a b.>", "~x", "1_low", "1_normal", "01", "1_HIGH", "1_low_*", strings.Repeat("k", 300)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if s, ok := wire.ParseSubqueue(text); ok {
			require.Equal(t, text, s.Name())
			require.Regexp(t, `^[a-z0-9_~-]+$`, text)
		}
		s := wire.NewSubqueue(2, infer.Share{Priority: infer.Low, Key: text})
		require.Regexp(t, `^v[a-z0-9_~-]{1,80}$`, s.ConsumerName())
		read, ok := wire.SubqueueOfSubject(s.Subject(infer.Tasks, "a.b"))
		require.True(t, ok)
		require.Equal(t, s, read)
	})
}
