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

	"github.com/gofrs/flock"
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

// build brings bin/test/jetinfer up to date, and copies it. All test packages share that file, so the first links
// it and the others find nothing to do. The copy keeps a later build from changing the binary under running tests.
func build(binary string) error {
	shared, args := Path("bin", "test", "jetinfer"), []string{"build"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		shared, args = shared+"-race", append(args, "-race")
	}
	if err := os.MkdirAll(filepath.Dir(shared), 0o755); err != nil {
		return err
	}
	lock := flock.New(shared + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	cmd := exec.Command("go", append(args, "-o", shared, "./cmd/jetinfer")...)
	cmd.Dir = Path()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building jetinfer: %w\n%s", err, output)
	}
	content, err := os.ReadFile(shared)
	if err != nil {
		return err
	}
	if err := os.WriteFile(binary, content, 0o755); err != nil {
		return err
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
