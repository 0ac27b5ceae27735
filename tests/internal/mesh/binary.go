// Package mesh runs real jetinfer processes for tests and benchmarks, and calls them as users do.
package mesh

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
)

// binaryVariable carries the built binary's path from Main to the tests.
const binaryVariable = "JETINFER_TEST_BINARY"

// parallelTests exceeds the number of cores because these tests mostly wait.
const parallelTests = "8"

// Main builds the binary, with the race detector if the tests have it, and runs the tests.
func Main(m *testing.M) int {
	_ = flag.Set("test.parallel", parallelTests) // The command line is parsed later, and wins.
	dir, err := os.MkdirTemp("", "jetinfer-test-")
	if err == nil {
		defer os.RemoveAll(dir)
		err = build(filepath.Join(dir, "jetinfer"))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return m.Run()
}

func build(binary string) error {
	args := []string{"build", "-o", binary}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	cmd := exec.Command("go", append(args, "./cmd/jetinfer")...)
	cmd.Dir = Path()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building jetinfer: %w\n%s", err, output)
	}
	return os.Setenv(binaryVariable, binary)
}

// Binary returns the path of the binary that Main built.
func Binary() string {
	dependOnSources()
	return os.Getenv(binaryVariable)
}

// Path joins elements to the repository's root.
func Path(elements ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(file), "..", "..", ".."}, elements...)...)
}

// dependOnSources makes `go test` forget a cached result when the product changes. It
// tracks only what a running test opens itself, not what the binary was built from.
var dependOnSources = sync.OnceFunc(func() {
	for _, dir := range []string{"go.sum", "cmd", "services", "shared", "examples", "tests"} {
		_ = filepath.WalkDir(Path(dir), func(string, fs.DirEntry, error) error { return nil })
	}
})
