package examples

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// reader follows the quick start in an empty folder, on free ports.
type reader struct {
	t          *testing.T
	dir        string
	http, nats string
	// edited means that the watcher may not have caught up with the files.
	edited bool
}

// TestQuickStart runs every command on the page. A comment below one is what it must print.
func TestQuickStart(t *testing.T) {
	t.Parallel()
	r := &reader{t: t, dir: t.TempDir()}
	page := strings.ReplaceAll(mesh.Read(t, "docs/quickstart.md"), "\\\n", "")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(page, -1)
	require.Len(t, blocks, strings.Count(page, "```")/2, "every block is run")
	for _, block := range blocks {
		var earlier string
		for _, step := range regexp.MustCompile(`(?m)^([^#\n].*)\n(?:# (.*)\n)?`).FindAllStringSubmatch(block[1], -1) {
			t.Log("$", step[1])
			if strings.HasPrefix(step[1], "id=") { // A variable lives only as long as its shell.
				earlier = step[1] + "\n"
			} else {
				r.follow(earlier+step[1], step[2])
			}
		}
	}
	require.NotEmpty(t, r.http, "the page starts a server")
	require.Contains(t, page, "<http://127.0.0.1:8000/>")
	dashboard := r.shell("curl -fsS http://127.0.0.1:8000/")
	script := regexp.MustCompile(`<script type="module" src="(.+?)"`).FindStringSubmatch(dashboard)
	require.NotNil(t, script, dashboard)
	require.Contains(t, r.shell("curl -fsS http://127.0.0.1:8000/"+script[1]), "import ")
}

func (r *reader) follow(command, want string) {
	words := strings.Fields(command)
	switch {
	case command == "go install ./cmd/jetinfer": // The tests' binary stands in; TestInstalling runs this.
		require.FileExists(r.t, mesh.Path(words[2], "main.go"))
	case strings.HasPrefix(command, "jetinfer up "):
		words[2] = filepath.Join(r.dir, words[2])
		m := mesh.Up(r.t, words[2], words[3:]...)
		r.http, r.nats = m.HTTP, m.NATS
	case strings.HasPrefix(command, "jetinfer ") && strings.HasSuffix(command, " &"):
		mesh.At(r.t, r.nats).Start(words[1 : len(words)-1]...).Await(`msg=serving`)
	case strings.HasPrefix(command, "nats request "): // The same request, without installing that tool.
		reply, err := mesh.At(r.t, r.nats).Connect().Request(words[2], []byte(strings.Split(command, "'")[1]), mesh.Patience)
		require.NoError(r.t, err)
		require.Equal(r.t, want, strings.TrimSpace(string(reply.Data)))
	case want == "":
		r.shell(command)
		r.edited = r.edited || strings.Contains(command, " > ")
	case r.edited:
		mesh.Until(r.t, "the answer is "+want, func() bool { return r.shell(command) == want })
		r.edited = false
	default:
		require.Equal(r.t, want, r.shell(command))
	}
}

func (r *reader) shell(command string) string {
	require.True(r.t, r.http != "" || strings.HasPrefix(command, "jetinfer init "), "no server runs yet")
	cmd := exec.CommandContext(r.t.Context(), "bash", "-euo", "pipefail", "-c", strings.ReplaceAll(command, "http://127.0.0.1:8000", r.http))
	cmd.Dir = r.dir
	cmd.Env = append(os.Environ(), "JETINFER_NATS="+r.nats, "PATH="+filepath.Dir(mesh.Binary())+":"+os.Getenv("PATH"))
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	require.NoError(r.t, err, stderr.String())
	require.NotContains(r.t, string(stdout), `{"error"`)
	return strings.TrimSpace(string(stdout))
}
