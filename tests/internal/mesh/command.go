package mesh

import (
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// guardScript waits for the end of its input, deletes the file $0, and kills its own process group.
const guardScript = `read -r _; rm -f "$0"; kill -s KILL 0`

// guard leads the process group of all that the tests start. A test binary that times out, panics or is killed runs
// no cleanups, but its end closes the guard's input, and the guard then kills what is left.
type guard struct {
	group int
	// input is kept so that the garbage collector does not close it.
	input io.Closer
}

var startGuard = sync.OnceValues(func() (guard, error) {
	cmd := exec.Command("sh", "-c", guardScript, os.Getenv(binaryVariable))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return guard{}, err
	}
	if err := cmd.Start(); err != nil {
		return guard{}, err
	}
	return guard{group: cmd.Process.Pid, input: input}, nil
})

// Tie makes sure that a command, which has not started yet, will not outlive the test binary. It returns cmd.
func Tie(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	require.NoError(t, tie(cmd))
	return cmd
}

func tie(cmd *exec.Cmd) error {
	g, err := startGuard()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.group}
	return err
}
