package cli

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// commandLine runs commands against a mesh that has no gateway.
type commandLine struct {
	t    *testing.T
	nats string
}

// start takes variables, as NAME=value, before the command.
func (c commandLine) start(args ...string) *mesh.Process {
	return mesh.Start(c.t, append([]string{"JETINFER_NATS=" + c.nats}, args...)...)
}

// exits requires the exit code, and returns standard output and all output.
func (c commandLine) exits(code int, args ...string) (stdout, all string) {
	c.t.Helper()
	p := c.start(args...)
	require.Equal(c.t, code, p.Wait(), p.Output())
	require.False(c.t, strings.ContainsAny(p.Output(), "\x1b\u009b"), "%.2000q", p.Output())
	return p.Stdout(), p.Output()
}

func (c commandLine) ok(args ...string) string {
	c.t.Helper()
	stdout, _ := c.exits(0, args...)
	return stdout
}

func (c commandLine) fails(code int, reason string, args ...string) {
	c.t.Helper()
	stdout, all := c.exits(code, args...)
	require.Contains(c.t, all, reason)
	require.Empty(c.t, stdout)
}

func TestCommandLine(t *testing.T) {
	t.Parallel()
	m := mirrorMesh(t)
	const textToText = "inputs: [{name: text, datatype: BYTES, shape: [1]}]\noutputs: [{name: text, datatype: BYTES, shape: [1]}]\n"
	m.Push(mesh.Folder(t, map[string]string{
		"words/model.yaml":  textToText + "streaming: true",
		"words/model.py":    "class Model:\n def predict(self, inputs):\n  for word in inputs['text'][0].split():\n   yield {'text': [word]}\n  assert word != b'boom'",
		"broken/model.yaml": textToText,
		"broken/model.py":   `raise RuntimeError("no \x1b[2J weights")`,
		"stuck/model.yaml": "inputs: [{name: data, datatype: BYTES, shape: [-1]}]\noutputs: [{name: data, from: second.data}]\n" +
			"steps: {first: {model: mirror, inputs: {data: data}}, second: {model: idle, inputs: {data: first.data}}}",
	}))
	m.Start("model", "words", "broken")
	m.Replica("ensemble", "stuck")
	for name, test := range map[string]func(*testing.T, commandLine){
		"infer": cliInfer, "stream": cliStream, "mistakes": cliMistakes, "status": cliStatus, "completion": cliCompletion,
	} {
		t.Run(name, func(t *testing.T) { test(t, commandLine{t, m.NATS}) })
	}
	t.Run("a watch outlasts the broker", func(t *testing.T) {
		watch := commandLine{t, m.NATS}.start("status", "--watch", "--json")
		watch.Await(`"current":true`)
		m.Broker.Kill()
		watch.Await(`"current":false`)
		m.Restart()
		watch.Await(`(?s)"current":false.*"current":true`)
		watch.Stop()
	})
}

func cliInfer(t *testing.T, c commandLine) {
	answer, all := c.exits(0, "infer", "mirror", "data=a\u009b", "real=[1.5,2]", "--version", "1", "--param", "k=[1]", "--timings")
	require.JSONEq(t, `[1, ["a\u009b"], [[1.5, 2]], ["{\"k\": [1]}"], "mirror"]`,
		gjson.Get(answer, "[version,outputs.data,outputs.real,outputs.parameters,timings.0.model]").Raw)
	require.Equal(t, 1, strings.Count(answer, "\n"))
	require.Regexp(t, `\(all\) +mirror .* ms`, all)

	large := strings.Repeat("\x89PNG\x00\xff", 2_000_000)
	file := filepath.Join(mesh.Folder(t, map[string]string{"large": large}), "large")
	require.True(t, large == c.ok("infer", "mirror", "data=@"+file, "--output", "picture"))
	require.Contains(t, c.ok("task", "submit", "mirror", "data=a", "data=b", "whole=[7,8]", "--wait"), `"whole":[7,8]`)
}

func cliStream(t *testing.T, c commandLine) {
	require.Equal(t, `[["a"],["b"]]`, gjson.Get(c.ok("infer", "words", "text=a b"), "..#.outputs.text").Raw)
	stdout, all := c.exits(1, "infer", "words", "a boom", "--output", "text")
	require.Equal(t, "aboom", stdout)
	require.Contains(t, all, "AssertionError")
}

func cliMistakes(_ *testing.T, c commandLine) {
	c.fails(2, `did you mean "status"?`, "stauts", "--json")
	c.fails(2, `did you mean "bash"?`, "completion", "bsah")
	c.fails(2, "usage: jetinfer push [DIR]", "push")
	c.fails(2, "unknown flag: --force", "infer", "mirror", "--force")
	c.fails(2, "did you mean --version?", "infer", "mirror", "--versio", "1")
	c.fails(2, `did you mean "submit"?`, "help", "task", "sumbit")
	c.fails(4, "no such file", "batch", "mirror", "missing.csv", "--out", "unwritten.csv")
	c.fails(2, "JETINFER_TIMEOUT", "JETINFER_TIMEOUT=soon", "infer", "mirror", "a")
	c.fails(2, `did you mean "digits"?`, "init", "--example", "digit")
	c.fails(3, "did not answer within 50ms", "infer", "idle", "a", "--timeout", "50ms")
	c.fails(4, `did you mean "mirror"?`, "infer", "mirorr", "a")
	c.fails(4, `did you mean "data"?`, "infer", "mirror", "dta=a")
	c.fails(4, `"nothing"`, "infer", "mirror", "a", "--output", "nothing")
	c.fails(4, `no\x1b[2J`, "infer", "mirror", "a", "--param", "refuse=no\x1b[2J")
	c.fails(4, `did you mean "mirror"?`, "task", "list", "--model", "mirorr")
	c.fails(1, `did you mean "mirror"?`, "remove", "mirorr")
}

func cliStatus(t *testing.T, c commandLine) {
	waiting := c.start("infer", "stuck", "a")
	waiting.Await("waiting: .*idle.* has no replica that is ready; `jetinfer model idle` starts one")
	var state string
	mesh.Until(t, "the step waits and the load has failed", func() bool {
		state = c.ok("status", "--json")
		return gjson.Get(state, `queues.#(model=="idle").lanes.live.waiting`).Int() == 1 && strings.Contains(state, "weights")
	})
	require.Equal(t, "second", gjson.Get(state, `queues.#(model=="stuck").bottleneck.step`).String())
	require.Equal(t, `["ensemble","model","model"]`, gjson.Get(state, "replicas.#.service").Raw, "no command is listed")

	host, err := os.Hostname()
	require.NoError(t, err)
	text := c.ok("status")
	require.Regexp(t, `\nidle +0/\d +1 +0 .* no replica: jetinfer model idle\n`, text)
	require.Regexp(t, `\nsecond +idle .*<- BOTTLENECK\n`, text)
	require.Regexp(t, ` model +`+host+` .* mirror\n`, text)
	require.Contains(t, text, `no \x1b[2J weights`)

	waiting.Signal(syscall.SIGINT)
	require.Equal(t, 130, waiting.Wait())
}

func cliCompletion(t *testing.T, c commandLine) {
	offers := func(want string, words ...string) {
		// A completion gives up quickly, which it may do on a busy machine.
		mesh.Becomes(t, "completion offers "+want, func() string {
			offered, _, _ := strings.Cut("\n"+c.ok(append([]string{"__completeNoDesc"}, words...)...), "\n:")
			return strings.Join(strings.Fields(offered), " ")
		}, want, "")
	}
	offers("idle idle.too", "infer", "id")
	offers("data= whole= real=", "task", "submit", "mirror", "")
	offers("picture parameters", "infer", "mirror", "--output", "p")
	offers("stuck", "ensemble", "")
	offers("mirror", "task", "list", "--model", "m")
	require.Contains(t, c.ok("completion", "bash"), "__start_jetinfer")
}

func TestCommandsWithoutABroker(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Broker.Stop()
	c := commandLine{t, m.NATS}
	status, doctor, completion := c.start("status"), c.start("doctor"), c.start("__complete", "infer", "")
	require.Equal(t, []int{3, 1, 0}, []int{status.Wait(), doctor.Wait(), completion.Wait()})
	require.Contains(t, status.Output(), "no broker at "+m.NATS)
	require.Regexp(t, "^fail +broker +none answers at "+m.NATS+"\n +Fix: start one", doctor.Stdout())

	build := gjson.Parse(c.ok("JETINFER_VERSION=7", "version", "--json"))
	require.Equal(t, []string{"commit", "go", "modified", "nats_server", "onnxruntime", "platform", "release"}, slices.Sorted(maps.Keys(build.Map())))
	require.Equal(t, "jetinfer version "+build.Get("release").String()+"\n", c.ok("--version"))
	require.Regexp(t, `^jetinfer +\d+\.\d+\.\d+\nCommit .*\nGo +go1.*\nONNX Runtime +1\.`, c.ok("version"))
}
