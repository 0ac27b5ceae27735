package shadow

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestRoom(t *testing.T) {
	const ms = time.Millisecond
	roomy := spec.Queue{MaxRequests: 10_000, MaxBytes: 1 << 30}
	for name, c := range map[string]struct {
		queue          spec.Queue
		size           int
		served, shadow time.Duration
		want           int
	}{
		"a quick shadow":     {roomy, 10, ms, ms, maxCopies},
		"a slow one":         {roomy, 10, ms, time.Second, 1},
		"as slow as the one": {roomy, 10, time.Second, time.Second, slowdown},
		"a short queue":      {spec.Queue{MaxRequests: 16, MaxBytes: 1 << 30}, 10, ms, ms, 2},
		"large inputs":       {roomy, 20 << 20, ms, ms, 3},
		"a huge one":         {roomy, 200 << 20, ms, ms, 1},
	} {
		r, first := newRoom(), claim{model: "m"}
		require.True(t, r.take(&first, c.queue, c.served))
		r.give(first, c.shadow, true)
		taken := 0
		for r.take(&claim{model: "m", inputs: c.size}, c.queue, c.served) {
			taken++
		}
		require.Equal(t, c.want, taken, name)
	}
}

func TestAShadowThatHangsGetsOneCopyAtATime(t *testing.T) {
	r, c := newRoom(), claim{model: "m"}
	take := func() bool { return r.take(&c, spec.Queue{MaxRequests: 10_000, MaxBytes: 1 << 30}, time.Millisecond) }
	for _, unanswered := range []time.Duration{time.Minute, time.Millisecond} {
		require.True(t, take())
		r.give(c, unanswered, false)
	}
	require.True(t, take())
	require.False(t, take())
}
