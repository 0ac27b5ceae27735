package mesh

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// AddSleeper writes a Python model below dir that takes the given time, and no CPU, to echo x as y.
// Its output `replica` is the PID of the process that hosts it. keys are further lines of its model.yaml.
func AddSleeper(t testing.TB, dir, name string, sleep time.Duration, keys ...string) {
	t.Helper()
	Write(t, filepath.Join(dir, name), map[string]string{
		"model.py": Read(t, "tests/testdata/sleeper/model.py"),
		"model.yaml": fmt.Sprintf(`
inputs:  [{name: x, datatype: FP32, shape: [-1, -1]}]
outputs: [{name: y, datatype: FP32, shape: [-1, -1]}, {name: replica, datatype: INT64, shape: [-1]}]
parameters: {seconds: %f}
%s`, sleep.Seconds(), strings.Join(keys, "\n")),
	})
}
