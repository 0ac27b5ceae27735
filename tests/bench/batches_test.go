//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	// A short batch still fills its window many times, so that the gateway's heap reaches its working size.
	shortBatch = 2000
	// With this prompt, 50,000 lines are 55 MB, and their answers more. A gateway that held either would show it.
	batchPromptSize = 1000

	shoutInBatches = `from typing import TypedDict


class Answer(TypedDict):
    text: str
    output_token_count: int


class Model:
    def predict_batch(self, prompt: list[str]) -> list[Answer]:
        return [{"text": text.upper(), "output_token_count": 1} for text in prompt]
`
)

// TestBatches runs a short and a long batch from upload to download, each through a fresh gateway.
func TestBatches(t *testing.T) {
	long := setting(t, "BENCH_LINES", 50_000)
	require.Greater(t, long, shortBatch, "BENCH_LINES must be more than the short batch has")
	requireDisk(t)
	m := mesh.New(t, "--sync", "interval")
	m.Push(mesh.Folder(t, map[string]string{"shout/model.py": shoutInBatches}))
	m.Replica("model", "shout")
	measure := func(lines int) []reading {
		progress("a batch of %d lines", lines)
		gateway, prompt := m.Gateway(), strings.Repeat("x", batchPromptSize)
		defer gateway.Stop()
		start := time.Now()
		id := fixture.StartBatch(t, m, lines, prompt)
		for answered := 0; answered < lines; time.Sleep(100 * time.Millisecond) {
			answered = fixture.AwaitLines(t, m, id, answered+1)
		}
		took := time.Since(start)
		fixture.RequireAnsweredOnce(t, m, id, lines, prompt)
		return []reading{
			{"Gateway's peak memory, MiB", "%.0f", numberIn(t, readProc(t, gateway, "status"), `VmHWM:\s*(\d+) kB`) / 1024},
			{"Lines/s, upload to last answer", "%.0f", float64(lines) / took.Seconds()},
		}
	}
	printRatios([]string{"", fmt.Sprintf("%d lines", shortBatch), fmt.Sprintf("%d lines", long)}, measure(shortBatch), measure(long))
	fmt.Printf("%s. Prompts of %d bytes, a model that does no work, and --sync interval.\n", describeMachine(), batchPromptSize)
}
