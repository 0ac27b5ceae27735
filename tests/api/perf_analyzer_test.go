//go:build full && linux && amd64

package api

import (
	"encoding/csv"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const perfAnalyzerVersion = "2.60.0"

// installOnce fills a folder of the cache by a command, which gets the folder as its last argument.
func installOnce(t *testing.T, name string, command ...string) string {
	root, err := cache.Dir()
	require.NoError(t, err)
	dir := filepath.Join(root, "tests", name)
	var output []byte
	err = cache.Build(t.Context(), dir, func() (err error) {
		output, err = exec.CommandContext(t.Context(), command[0], append(command[1:], filepath.Join(dir, "files"))...).CombinedOutput()
		return err
	})
	require.NoError(t, err, "installing %s with %s:\n%s", name, command[0], output)
	return filepath.Join(dir, "files")
}

// perfAnalyzer returns the command line that runs it. It needs glibc 2.38, which an older system borrows from conda-forge.
func perfAnalyzer(t *testing.T) []string {
	wheel := installOnce(t, "perf-analyzer-"+perfAnalyzerVersion, "python3", "-m", "pip", "install", "perf-analyzer=="+perfAnalyzerVersion,
		"--no-deps", "--only-binary=:all:", "--platform=manylinux_2_38_x86_64", "--python-version=3.12", "--target")
	// The wheel's launcher would discard the exit code.
	program := filepath.Join(wheel, "perf_analyzer", "bin", "perf_analyzer")
	if exec.CommandContext(t.Context(), program, "--version").Run() == nil {
		return []string{program}
	}
	prefix := installOnce(t, "glibc-2.39", "micromamba", "create", "--yes", "--channel", "conda-forge",
		"sysroot_linux-64=2.39", "libstdcxx=16.2.0", "--prefix")
	glibc := filepath.Join(prefix, "x86_64-conda-linux-gnu", "sysroot", "lib64")
	return []string{filepath.Join(glibc, "ld-linux-x86-64.so.2"), "--library-path", glibc + ":" + filepath.Join(prefix, "lib"), program}
}

func TestPerfAnalyzer(t *testing.T) {
	t.Parallel()
	command, f := perfAnalyzer(t), grpcModels(t)
	data := filepath.Join(mesh.Folder(t, map[string]string{"count.json": `{"data": [{"count": [3]}]}`}), "count.json")
	m := mesh.Up(t, f.Dir)
	overHTTP, overGRPC := "-i http -u "+strings.TrimPrefix(m.HTTP, "http://"), "-i grpc -u "+m.GRPC
	for name, flags := range map[string]string{
		"model over HTTP":    overHTTP + " -m noop -b 2",
		"model over gRPC":    overGRPC + " -m noop -b 2",
		"ensemble over HTTP": overHTTP + " -m twice --async",
		"ensemble over gRPC": overGRPC + " -m twice --async",
		"one dimension":      overHTTP + " -m lookup --shape index:2 --input-data zero",
		"stream":             overGRPC + " -m twice --async --streaming",
		"sequences":          overGRPC + " -m total --async --streaming --shape x:1",
		"streaming model":    overGRPC + " -m counter --async --streaming --input-data " + data,
	} {
		t.Run(name, func(t *testing.T) {
			report := filepath.Join(t.TempDir(), "report.csv")
			// Windows are counted in requests, and any three pass as stable, so that a busy machine does as well.
			args := slices.Concat(command[1:], strings.Fields(flags), []string{"--concurrency-range", "2", "--measurement-mode", "count_windows",
				"--measurement-request-count", "20", "--stability-percentage", "99999", "-f", report})
			run := mesh.Tie(t, exec.CommandContext(t.Context(), command[0], args...))
			run.Env = append(os.Environ(), "no_proxy=127.0.0.1", "no_grpc_proxy=127.0.0.1")
			output, err := run.CombinedOutput()
			require.NoError(t, err, "%s", output)
			t.Logf("%s", output)
			require.Regexp(t, `Successful request count: [1-9]`, string(output), "it reads the server's statistics")

			text, err := os.ReadFile(report)
			require.NoError(t, err)
			rows, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
			require.NoError(t, err)
			rate, err := strconv.ParseFloat(rows[1][slices.Index(rows[0], "Inferences/Second")], 64)
			require.NoError(t, err)
			require.Positive(t, rate)
		})
	}
}
