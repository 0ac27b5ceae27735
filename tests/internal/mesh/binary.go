// Package mesh runs real jetinfer processes for tests and benchmarks, and calls them as users do.
package mesh

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

// binaryVariable carries the built binary's path from Main to the tests.
const binaryVariable = "JETINFER_TEST_BINARY"

// parallelTests exceeds the number of cores because these tests mostly wait. `go test` also runs a package on each core.
const parallelTests = "6"

// Main builds the binary, with the race detector if the tests have it, and runs the tests.
func Main(m *testing.M) int {
	_ = flag.Set("test.parallel", parallelTests) // The command line is parsed later, and wins.
	if os.Getenv(isolatedVariable) != "" {
		return m.Run() // The process that has started this one has built it.
	}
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
	if err := os.Setenv(binaryVariable, binary); err != nil {
		return err
	}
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
	before := modified(shared)
	cmd := exec.Command("go", append(args, "-o", shared, "./cmd/jetinfer")...)
	cmd.Dir = Path()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building jetinfer: %w\n%s", err, output)
	}
	if !modified(shared).Equal(before) {
		// If this fails, so do the tests that need a runtime, and they say why. The others can still run.
		if err := installRuntimes(shared, filepath.Dir(binary)); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
	content, err := os.ReadFile(shared)
	if err != nil {
		return err
	}
	return os.WriteFile(binary, content, 0o755)
}

func modified(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// installRuntimes serves an ONNX and a Python model once, which makes a cold machine install both runtimes.
// Otherwise many tests would wait in silence for the one that does, for longer than Patience.
func installRuntimes(binary, scratch string) error {
	ctx, cancel := context.WithTimeout(context.Background(), installPatience)
	defer cancel()
	up := exec.CommandContext(ctx, binary, "up", Path("tests/testdata/runtimes"),
		"--listen", anyPort, "--http", anyPort, "--grpc", anyPort, "--data", filepath.Join(scratch, "data"))
	if err := tie(up); err != nil {
		return err
	}
	pipe, err := up.StdoutPipe()
	if err != nil {
		return err
	}
	up.Stderr = up.Stdout
	if err := up.Start(); err != nil {
		return err
	}
	var output strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(pipe, &output)); lines.Scan(); {
		if strings.Contains(lines.Text(), "jetinfer is ready") {
			_ = up.Process.Signal(syscall.SIGTERM) // Wait reports how it ended.
		}
	}
	if err := up.Wait(); err != nil {
		return fmt.Errorf("installing the runtimes: %w\n%s", err, &output)
	}
	return nil
}

// Binary returns the path of the binary that Main built.
func Binary() string {
	dependOnSources()
	return os.Getenv(binaryVariable)
}

// Path joins elements to the repository's root.
func Path(elements ...string) string {
	return filepath.Join(append([]string{root}, elements...)...)
}

// root is the nearest folder with a go.mod, from where the tests start. A source file's name would not do under -trimpath.
var root = func() string {
	dir, _ := os.Getwd()
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}()

// dependOnSources makes `go test` forget a cached result when the product changes. It
// tracks only what a running test opens itself, not what the binary was built from.
var dependOnSources = sync.OnceFunc(func() {
	for _, dir := range []string{"go.sum", "cmd", "services", "shared", "examples", "tests"} {
		_ = filepath.WalkDir(Path(dir), func(string, fs.DirEntry, error) error { return nil })
	}
})
