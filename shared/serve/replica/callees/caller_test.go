package callees

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestWhatAMergedRunsCallsInherit(t *testing.T) {
	job := func(headers map[string]string) *infer.Job {
		return &infer.Job{Request: infer.Request{Headers: headers}}
	}
	ada := job(map[string]string{infer.HeaderOwner: "ada", headerCallers: "a", infer.HeaderAdmission: "1 true"})
	bob := job(map[string]string{infer.HeaderOwner: "bob", headerCallers: "b c", infer.HeaderTimings: "true", wire.HeaderTraceParent: "trace"})
	require.Equal(t, map[string]string{infer.HeaderOwner: "ada", headerCallers: "a"}, inherit([]*infer.Job{ada, ada}))
	require.Equal(t, map[string]string{infer.HeaderCache: string(infer.SharedOnly), headerCallers: "b c", infer.HeaderTimings: "true", wire.HeaderTraceParent: "trace"}, inherit([]*infer.Job{ada, bob}))
	require.Equal(t, map[string]string{infer.HeaderSources: "true"}, inherit(nil))
}
