//go:build bench

// Package bench measures real jetinfer processes on loopback and prints Markdown tables.
// Its tests fail on a wrong answer, never on a slow one. `task --list` shows the tasks that run them.
//
// These variables narrow a run, as for profiling:
//
//	BENCH_ROWS     a regular expression that picks rows by name; all by default
//	BENCH_ROUNDS   rounds, of which the median is shown; 3
//	BENCH_CALLERS  serving: numbers of callers; 1,128
//	BENCH_TIME     the length of a round; 2s
//	BENCH_PLOT     peers: where the plot of latencies goes; bin/latency.svg
//	BENCH_GGUF     engines: the file of a small chat model
//	BENCH_TASKS    tasks: how many make a round; 4000
//	BENCH_BACKLOG  tasks: the length of the long queue; 100000
package bench

import (
	"cmp"
	"log"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		if err := serveRole(role); err != nil {
			log.Fatal(err)
		}
		return
	}
	debug.SetGCPercent(400) // The load shares its cores with the servers.
	os.Exit(mesh.Main(m))
}

type settings struct {
	rows    *regexp.Regexp
	rounds  int
	callers []int
	length  time.Duration
	tasks   int
	backlog int
}

func readSettings(t *testing.T) settings {
	t.Helper()
	count := func(name, text string) int {
		n, err := strconv.Atoi(strings.TrimSpace(text))
		require.True(t, err == nil && n > 0, "%s must be a whole number above 0, not %q", name, text)
		return n
	}
	variable := func(name, fallback string) int { return count(name, cmp.Or(os.Getenv(name), fallback)) }
	s := settings{rounds: variable("BENCH_ROUNDS", "3"), tasks: variable("BENCH_TASKS", "4000"), backlog: variable("BENCH_BACKLOG", "100000")}
	for text := range strings.SplitSeq(cmp.Or(os.Getenv("BENCH_CALLERS"), "1,128"), ",") {
		s.callers = append(s.callers, count("BENCH_CALLERS", text))
	}
	var err error
	s.rows, err = regexp.Compile(os.Getenv("BENCH_ROWS"))
	require.NoError(t, err, "BENCH_ROWS must be a regular expression, such as echo|logistic")
	s.length, err = time.ParseDuration(cmp.Or(os.Getenv("BENCH_TIME"), "2s"))
	require.True(t, err == nil && s.length > 0, "BENCH_TIME must be a duration such as 500ms, not %q", os.Getenv("BENCH_TIME"))
	return s
}
