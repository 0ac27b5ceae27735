package cli

import (
	"encoding/json"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// taskCLI runs `jetinfer task` against a mesh that has no gateway.
type taskCLI struct {
	t *testing.T
	m *mesh.Mesh
	// variables have the form NAME=value.
	variables []string
}

func (c taskCLI) with(variables ...string) taskCLI {
	c.variables = variables
	return c
}

func (c taskCLI) start(args ...string) *mesh.Process {
	return mesh.Start(c.t, slices.Concat(c.variables, []string{"JETINFER_NATS=" + c.m.NATS, "task"}, args)...)
}

// ok requires success, and returns standard output.
func (c taskCLI) ok(args ...string) string {
	c.t.Helper()
	p := c.start(args...)
	require.Zero(c.t, p.Wait(), p.Output())
	return p.Stdout()
}

// fails requires an exit code with a reason on standard error, and returns standard output.
func (c taskCLI) fails(code int, reason string, args ...string) string {
	c.t.Helper()
	p := c.start(args...)
	require.Equal(c.t, code, p.Wait(), p.Output())
	require.Contains(c.t, p.Output(), reason)
	require.NotContains(c.t, p.Stdout(), reason)
	require.NotContains(c.t, p.Output(), "\x1b")
	return p.Stdout()
}

func (c taskCLI) submit(args ...string) string {
	c.t.Helper()
	line := c.ok(append([]string{"submit"}, args...)...)
	require.Regexp(c.t, `^[a-z.]+-[a-z2-7]{24}\n$`, line)
	return strings.TrimSpace(line)
}

func (c taskCLI) status(id string) (task client.Task) {
	c.t.Helper()
	require.NoError(c.t, json.Unmarshal([]byte(c.ok("status", id, "--json")), &task))
	return task
}

func TestTaskCommands(t *testing.T) {
	t.Parallel()
	m := mirrorMesh(t)
	for name, test := range map[string]func(*testing.T, taskCLI){
		"submit": taskCLISubmit, "bodies": taskCLIBodies, "failure": taskCLIFailure, "cancel": taskCLICancel,
		"list": taskCLIList, "mistakes": taskCLIMistakes,
	} {
		t.Run(name, func(t *testing.T) { test(t, taskCLI{t: t, m: m}) })
	}
	t.Run("wait outlasts the broker", func(t *testing.T) {
		c := taskCLI{t: t, m: m}
		waiting := c.start("submit", "idle", "a", "--wait")
		waiting.Await(`waiting for task`)
		m.Restart()
		m.Replica("model", "idle")
		require.Zero(t, waiting.Wait())
		require.Contains(t, waiting.Stdout(), `"data":["a"]`)
	})
}

func taskCLISubmit(t *testing.T, c taskCLI) {
	args := []string{"mirror", `{"data": "a", "whole": 9007199254740993}`, "--version", "1", "--key", "k", "--param", "list=[1,2]", "--param", "text=a=b"}
	id := c.submit(args...)
	require.Equal(t, id+" succeeded\n", c.ok("wait", id))
	require.Equal(t, id, c.submit(args...))
	c.fails(1, "already belongs to task "+id, "submit", "mirror", "b", "--key", "k")

	result := c.ok("result", id)
	require.True(t, json.Valid([]byte(result)), result)
	require.Contains(t, result, `{"model":"mirror","version":1,"outputs":{"data":["a"],"picture":[{"b64":"YQ=="}],"whole":[9007199254740993]`)
	require.Equal(t, result, c.ok(append([]string{"submit", "--wait"}, args...)...))
	require.JSONEq(t, `{"list": [1, 2], "text": "a=b"}`, c.ok("result", id, "--output", "parameters"))
	c.fails(1, `no output "y"`, "result", id, "--output", "y")
	require.Regexp(t, `^ID +`+id+`\nModel +mirror \(version 1\)\nState +succeeded\nAttempts +1\nKey +k\nSubmitted +2`, c.ok("status", id))
	unpinned := c.status(c.with("JETINFER_VERSION=99", "JETINFER_KEY=an-api-key").submit("mirror", "a"))
	require.Equal(t, c.status(c.submit("mirror", "a")).Version, unpinned.Version)
	require.Empty(t, unpinned.Key)
	c.fails(4, `did you mean "data"?`, "submit", "mirror", "dtaa=a")
}

func taskCLIBodies(t *testing.T, c taskCLI) {
	large := strings.Repeat("\x89PNG\x00\xff", 400_000)
	file := filepath.Join(mesh.Folder(t, map[string]string{"large": large}), "large")
	ids := map[string]string{large: c.submit("mirror", "@"+file), `{"a": 1}`: c.submit("mirror", `{"a": 1}`, "--raw")}
	for body, args := range map[string][]string{"with a dash": {"-"}, "without one": nil} {
		cmd := exec.CommandContext(t.Context(), mesh.Binary(), append([]string{"task", "submit", "--nats", c.m.NATS, "mirror"}, args...)...)
		cmd.Stdin = strings.NewReader(body)
		line, err := cmd.Output()
		require.NoError(t, err)
		ids[body] = strings.TrimSpace(string(line))
	}
	require.Equal(t, len(ids), strings.Count(c.ok(slices.AppendSeq([]string{"wait"}, maps.Values(ids))...), " succeeded\n"))
	for body, id := range ids {
		require.True(t, body == c.ok("result", id, "--output", "picture"), "%.20q", body)
	}
	c.fails(4, "larger than 1MiB; raise --max-request-size", "submit", "mirror", "@"+file, "--max-request-size", "1MiB")
}

func taskCLIFailure(t *testing.T, c taskCLI) {
	dir := t.TempDir()
	args := []string{"mirror", "a", "--param", "refuse=no\x1b[2J\tway", "--param", "unless=" + filepath.Join(dir, "mended")}
	const escaped = `no\x1b[2J\tway`
	require.Empty(t, c.fails(4, escaped, append([]string{"submit", "--wait"}, args...)...))
	good, bad := c.submit("mirror", "a"), c.submit(append(args, "--key", "k\a\u202e")...)
	require.ElementsMatch(t, []string{good + " succeeded\n", bad + " failed\n"},
		slices.Collect(strings.Lines(c.fails(5, "1 of 2 tasks did not succeed", "wait", good, bad))))
	require.Empty(t, c.fails(4, escaped, "result", bad))
	require.Contains(t, c.ok("status", bad), `k\a\u202e`)
	require.Contains(t, c.ok("status", bad), escaped)
	require.Equal(t, 2, strings.Count(c.ok("list", "--state", "failed"), escaped))

	mesh.Write(t, dir, map[string]string{"mended": ""})
	require.Equal(t, "0 retried\n", c.ok("retry", "--failed", "--model", "idle"))
	// Variables that are meant for other commands do not widen a retry, or get in its way.
	require.Equal(t, bad+" queued\n", c.with("JETINFER_FAILED=true", "JETINFER_MODEL=mirror").ok("retry", bad))
	c.ok("wait", bad)
	require.Equal(t, "1 retried\n", c.ok("retry", "--failed"))
	c.fails(1, "only a failed or cancelled task", "retry", good)
}

func taskCLICancel(t *testing.T, c taskCLI) {
	id := c.submit("mirror", "a", "--delay", "1h")
	status := c.status(id)
	require.Equal(t, time.Hour, status.DueAt.Sub(status.SubmittedAt))
	require.Equal(t, id+" queued\n", c.fails(3, "is still queued after 50ms", "wait", id, "--timeout", "50ms"))
	c.fails(3, "is queued", "result", id)
	c.fails(3, "2 of 2 tasks", "wait", "other", id, "--timeout", "50ms")
	require.Equal(t, id+" cancelled\n", c.fails(5, `there is no task "other"`, "cancel", "other", id))
	c.fails(1, "was cancelled", "wait", id)
	c.ok("retry", id)
	c.ok("wait", id)
	c.fails(1, "has already succeeded", "cancel", id)
}

func taskCLIList(t *testing.T, c taskCLI) {
	require.Empty(t, c.ok("list", "--model", "idle.too"))
	ids := []string{c.submit("idle.too", "a"), c.submit("idle.too", "b"), c.submit("idle.too", "c")}
	c.ok("cancel", ids[0])
	require.Regexp(t, `^ID +STATE +ATTEMPTS +SUBMITTED +ERROR\n`+ids[1]+` +queued +0 .*\n`+ids[2]+` .*\n`+ids[0]+` +cancelled .*\n$`,
		c.ok("list", "--model", "idle.too", "--limit", "0"))

	limited := c.start("list", "--model", "idle.too", "--state", "queued", "--limit", "1", "--json")
	require.Zero(t, limited.Wait())
	require.Equal(t, c.ok("status", ids[1], "--json"), limited.Stdout())
	require.Contains(t, limited.Output(), "--limit 0 lists all")
}

func taskCLIMistakes(t *testing.T, c taskCLI) {
	for reason, args := range map[string][]string{
		`unknown command "sumbit"`:    {"sumbit"},
		"usage: jetinfer task submit": {"submit"},
		"usage: jetinfer task wait":   {"wait"},
		"usage: jetinfer task retry":  {"retry", "--model", "mirror"},
		"give either ids":             {"retry", "a", "--failed"},
		"use NAME=VALUE":              {"submit", "mirror", "a", "--param", "threshold"},
		"--delay is -1s":              {"submit", "mirror", "a", "--delay", "-1s"},
		"--version: version":          {"submit", "mirror", "a", "--version", "0.3.1"},
		`state "done"`:                {"list", "--state", "done"},
		"--limit is -1":               {"list", "--limit", "-1"},
		"--timeout is -1s":            {"wait", "a", "--timeout", "-1s"},
	} {
		require.Empty(t, c.fails(2, reason, args...))
	}
	for reason, args := range map[string][]string{
		"there is no body":      {"submit", "mirror"},
		"no such file":          {"submit", "mirror", "@missing.png"},
		`did you mean "mirror"`: {"submit", "mirorr", "a"},
		`input "whole"`:         {"submit", "mirror", `{"data": "a", "whole": 0.5}`},
		"there is no task":      {"wait", "mirror-" + strings.Repeat("a", 24)},
	} {
		require.Empty(t, c.fails(4, reason, args...))
	}
	for _, command := range []string{"submit", "status", "result", "wait", "cancel", "retry", "list"} {
		require.Contains(t, c.ok(command, "--help"), "Examples:\n  jetinfer task "+command)
	}
}

func TestTaskCommandsSayThatThereIsNoBroker(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Broker.Stop()
	taskCLI{t: t, m: m}.fails(3, "no broker at "+m.NATS, "list")
}
