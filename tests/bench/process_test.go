//go:build bench

package bench

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// setting reads a BENCH_ variable that is a number.
func setting(t *testing.T, name string, fallback int) int {
	t.Helper()
	n, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(fallback)))
	require.True(t, err == nil && n > 0, "%s must be a whole number above 0, not %q", name, os.Getenv(name))
	return n
}

// numberIn reads the group of a pattern's first match.
func numberIn(t *testing.T, text, pattern string) float64 {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(t, match, "nothing matches %s in %.300s", pattern, text)
	number, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return number
}

func readProc(t *testing.T, process *mesh.Process, file string) string {
	t.Helper()
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", process.PID(), file))
	require.NoError(t, err, "measuring a process needs Linux")
	return string(content)
}

func residentMiB(t *testing.T, process *mesh.Process) float64 {
	t.Helper()
	return numberIn(t, readProc(t, process, "status"), `VmRSS:\s*(\d+) kB`) / 1024
}

func cpuTime(t *testing.T, process *mesh.Process) time.Duration {
	t.Helper()
	s, ok := readStat(process.PID())
	require.True(t, ok, "the process has ended, or this is not Linux")
	return s.cpu
}

type stat struct {
	parent int
	cpu    time.Duration
}

// readStat reports false for a process that has ended.
func readStat(pid int) (stat, bool) {
	const stateField, parentField, userField, systemField, tick = 0, 1, 11, 12, 10 * time.Millisecond
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(content[bytes.LastIndexByte(content, ')')+1:]))
	if len(fields) <= systemField || fields[stateField] == "Z" {
		return stat{}, false
	}
	number := func(field int) int { n, _ := strconv.Atoi(fields[field]); return n }
	return stat{parent: number(parentField), cpu: time.Duration(number(userField)+number(systemField)) * tick}, true
}

// printRatios prints two series of the same readings side by side.
func printRatios(header []string, a, b []reading) {
	var rows [][]string
	for i, r := range a {
		ratio := ""
		if r.value > 0 {
			ratio = fmt.Sprintf("%.2f×", b[i].value/r.value)
		}
		rows = append(rows, []string{r.name, fmt.Sprintf(r.format, r.value), fmt.Sprintf(r.format, b[i].value), ratio})
	}
	printTable(append(header, "Ratio"), rows)
}
