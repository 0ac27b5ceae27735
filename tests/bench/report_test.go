//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"
)

// progress goes to standard error, beside the tables rather than in them.
func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// printTable prints Markdown, with every column after the first aligned as numbers.
func printTable(header []string, rows [][]string) {
	line := func(cells []string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }
	fmt.Println()
	line(header)
	fmt.Printf("|---|%s\n", strings.Repeat("--:|", len(header)-1))
	for _, row := range rows {
		line(row)
	}
	fmt.Println()
}

func describeMachine() string {
	cpu := "An unknown CPU"
	info, _ := os.ReadFile("/proc/cpuinfo") // Only Linux has it.
	if match := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); match != nil {
		cpu = string(match[1])
	}
	return fmt.Sprintf("%s, %d cores, %s %s/%s", cpu, runtime.NumCPU(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()*1000) }

// quantile sorts values, which must not be empty.
func quantile[T cmp.Ordered](values []T, q float64) T {
	slices.Sort(values)
	return values[int(q*float64(len(values)))]
}

func median[T cmp.Ordered](values []T) T { return quantile(values, 0.5) }

// spread prints the median of a figure, and its range if there are several rounds.
func spread[T any](rounds []T, format string, figure func(T) float64) string {
	values := each(rounds, figure)
	text := fmt.Sprintf(format, median(values))
	if len(values) > 1 {
		text += fmt.Sprintf(" ("+format+"–"+format+")", slices.Min(values), slices.Max(values))
	}
	return text
}

func each[T any](rounds []T, figure func(T) float64) (values []float64) {
	for _, round := range rounds {
		values = append(values, figure(round))
	}
	return values
}
