package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// diagnose returns each finding as "verdict: detail; fix", by check.
func diagnose(c commandLine, code int, args ...string) map[string]string {
	c.t.Helper()
	stdout, _ := c.exits(code, append(args, "--json")...)
	findings := map[string]string{}
	for _, f := range gjson.Get(stdout, "findings").Array() {
		findings[f.Get("check").Str] = f.Get("verdict").Str + ": " + f.Get("detail").Str + "; " + f.Get("fix").Str
	}
	return findings
}

func TestDoctorChecksTheHost(t *testing.T) {
	t.Parallel()
	c := commandLine{t, mesh.New(t).NATS}
	findings := diagnose(c, 0, "doctor", "--install")
	require.Regexp(t, `^ok: NATS 2\.`, findings["broker"])
	require.Regexp(t, `^ok: 0 streams .* room for another model`, findings["jetstream"])
	require.Regexp(t, `^ok: 1\.\d+\.\d+ loads from /`, findings["onnxruntime"])
	require.Regexp(t, `^ok: 3\.\d+ at /`, findings["python"])
	require.NotEmpty(t, findings["gpu"])
	require.Equal(t, findings["onnxruntime"], diagnose(c, 0, "PATH=", "doctor")["onnxruntime"], "an installed library needs no installer")

	cache := t.TempDir()
	fresh := []string{"JETINFER_CACHE=" + cache, "JETINFER_ONNXRUNTIME=", "JETINFER_PYTHON=", "JETINFER_LLAMA_SERVER="}
	findings = diagnose(c, 0, append(fresh, "doctor")...)
	require.Regexp(t, `^note: .* not installed yet.*--install`, findings["onnxruntime"])
	require.Regexp(t, `^ok: 0 streams`, findings["jetstream"], "earlier runs left no stream behind")
	installed, err := os.ReadDir(cache)
	require.NoError(t, err)
	require.Empty(t, installed)

	findings = diagnose(c, 1, append(fresh, "PATH=", "doctor")...)
	require.Regexp(t, `^fail: .*apt install python3-pip`, findings["onnxruntime"])
	require.Regexp(t, `^warn: Python models need Python 3.*uv python install`, findings["python"])
	require.Regexp(t, `^note: llama-server is not on the PATH.*conda install`, findings["llama.cpp"])

	file := filepath.Join(mesh.Folder(t, map[string]string{"file": "text"}), "file")
	findings = diagnose(c, 1, "JETINFER_CACHE="+file+"/cache", "JETINFER_ONNXRUNTIME="+file, "JETINFER_PYTHON="+file, "doctor")
	require.Regexp(t, `^fail: .*; set JETINFER_CACHE`, findings["cache"])
	require.Regexp(t, `^fail: .*; set JETINFER_ONNXRUNTIME`, findings["onnxruntime"])
	require.Regexp(t, `^fail: .*; correct JETINFER_PYTHON`, findings["python"])
}

func TestDoctorChecksTheBroker(t *testing.T) {
	t.Parallel()
	const users = "no_auth_user: u\naccounts {A {users: [{user: u, password: p}]\n"
	for config, want := range map[string]struct{ check, finding string }{
		"jetstream {max_memory_store: 32MB}":    {"jetstream", `^fail: .*80 MiB of memory.*; raise max_memory_store`},
		"jetstream {max_file_store: 64MB}":      {"jetstream", `^fail: .*128 MiB of disk.*; raise max_file_store`},
		users + "jetstream {max_streams: 2}}}":  {"jetstream", `^fail: .*allows 2.*; raise the account's max_streams`},
		users + "}}":                            {"jetstream", `^fail: .*no JetStream`},
		"authorization {user: u, password: pw}": {"broker", `^fail: .*refuses these credentials`},
	} {
		file := filepath.Join(mesh.Folder(t, map[string]string{"nats.conf": config}), "nats.conf")
		m := mesh.New(t, "--config", file, "--sync", "interval", "--insecure")
		// Without a PATH, no time goes into starting Pythons.
		findings := diagnose(commandLine{t, m.NATS}, 1, "PATH=", "doctor")
		require.Regexp(t, want.finding, findings[want.check])
		if sync, checked := findings["sync"]; checked {
			require.Regexp(t, `^warn: .*power cut`, sync)
		}
	}
}
