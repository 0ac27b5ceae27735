// Package infertest has what tests require of everything that reads outside input.
package infertest

import (
	"runtime/metrics"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const (
	// baseAllocation allows for buffers of a fixed size, and for the runtime's coarse counting.
	baseAllocation = 2 << 20
	// allocationPerByte allows for two bytes that become a struct in a slice that keeps growing.
	allocationPerByte = 512
)

// Proportionate runs read, and requires that it allocates by the size of its input and not by what that claims.
// It counts for the whole process, so the test must not be parallel.
func Proportionate(t testing.TB, size int, read func()) {
	t.Helper()
	before := allocated()
	read()
	require.LessOrEqual(t, allocated()-before, baseAllocation+allocationPerByte*uint64(size), "bytes allocated for an input of %d", size)
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// Refused reports whether err is set, and requires that it then blames the sender.
func Refused(t testing.TB, err error) bool {
	t.Helper()
	if err != nil {
		require.Equal(t, 4, infer.AsError(err).Code.Status()/100, "the status of %v", err)
	}
	return err != nil
}
