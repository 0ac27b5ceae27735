package task

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestHowOftenAFailingTaskRuns(t *testing.T) {
	lenient, chosen := spec.Tasks{Attempts: 5, Lenient: true}, spec.Tasks{Attempts: 3}
	for name, test := range map[string]struct {
		tasks    spec.Tasks
		code     infer.Code
		losses   int
		inOutage bool
		attempts int
		// outlasts is the least that the pauses add up to.
		outlasts time.Duration
	}{
		"by default":             {tasks: lenient, code: infer.ModelFailed, attempts: 5, outlasts: 42 * time.Second},
		"after losses":           {tasks: lenient, code: infer.ModelCrashed, losses: 6, attempts: 11, outlasts: 42 * time.Second},
		"in an outage":           {tasks: lenient, code: infer.Unavailable, inOutage: true, attempts: 10, outlasts: 22 * time.Minute},
		"hung":                   {tasks: lenient, code: infer.ModelHung, inOutage: true, attempts: 3},
		"bad input":              {tasks: lenient, code: infer.InvalidInput, inOutage: true, attempts: 1},
		"as chosen":              {tasks: chosen, code: infer.ModelFailed, inOutage: true, attempts: 3, outlasts: 1500 * time.Millisecond},
		"as chosen, with a loss": {tasks: chosen, code: infer.ModelFailed, losses: 1, attempts: 3},
	} {
		t.Run(name, func(t *testing.T) {
			running := &document{Status: Status{State: Running, Attempts: test.losses}, Losses: test.losses}
			var paused time.Duration
			for range 1000 {
				running.Attempts++
				pause, again := budget{&spec.Version{Tasks: test.tasks}}.retry(running, infer.Errorf(test.code, "failed"), test.inOutage)
				if !again {
					break
				}
				paused += pause
			}
			require.Equal(t, test.attempts, running.Attempts)
			require.GreaterOrEqual(t, paused, test.outlasts)
		})
	}
}
