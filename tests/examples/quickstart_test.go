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

// reader follows a page of the manual in a folder that has only the examples, on free ports.
type reader struct {
	t          *testing.T
	dir        string
	http, nats string
	// edited means that the watcher may not have caught up with the files.
	edited bool
	// answer is the last one that was checked before an edit.
	answer string
}

var (
	codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")
	// fileName matches the first line of a block that is a whole file.
	fileName = regexp.MustCompile(`^# (\S+/\S+)\n`)
	// needsNoServer matches what may run before the page has started its own server. Anything else would reach the default ports.
	needsNoServer = regexp.MustCompile(`^(jetinfer init|mkdir|cp) `)
	// step matches a command without the remark beside it, and the comment below it, which is what it must print.
	step = regexp.MustCompile(`(?m)^([^#\n].*?)(?: +# .*)?\n(?:# (.*)\n)?`)
)

// TestStartPages runs every command in docs/start.
func TestStartPages(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(mesh.Path("docs/start/*.md"))
	require.NoError(t, err)
	r := newReader(t)
	for _, page := range pages {
		page = "docs/start/" + filepath.Base(page)
		for _, language := range r.read(page) {
			require.Equal(t, "mermaid", language, "%s has a block that is neither run nor a picture", page)
		}
	}
	require.NotEmpty(t, r.http, "the pages start a server")
	require.Contains(t, mesh.Read(t, "docs/start/quickstart.md"), "<http://127.0.0.1:8000/>")
	dashboard := r.shell("curl -fsS http://127.0.0.1:8000/")
	script := regexp.MustCompile(`<script type="module" src="(.+?)"`).FindStringSubmatch(dashboard)
	require.NotNil(t, script, dashboard)
	require.Contains(t, r.shell("curl -fsS http://127.0.0.1:8000/"+script[1]), "import ")
}

// TestGuides follows the guides that build a model of their own.
func TestGuides(t *testing.T) {
	t.Parallel()
	for _, guide := range []string{"python", "onnx", "ensembles", "streams", "batching", "gpus"} {
		t.Run(guide, func(t *testing.T) {
			r := newReader(t)
			r.read("docs/guides/" + guide + ".md")
			require.NotEmpty(t, r.http, "the guide starts a server")
		})
	}
}

func newReader(t *testing.T) *reader {
	r := &reader{t: t, dir: t.TempDir()}
	require.NoError(t, os.Symlink(mesh.Path("examples"), filepath.Join(r.dir, "examples")))
	return r
}

// read runs a page's commands and writes its files. It returns the languages of the blocks that are neither.
func (r *reader) read(page string) (others []string) {
	for _, block := range codeBlock.FindAllStringSubmatch(strings.ReplaceAll(mesh.Read(r.t, page), "\\\n", ""), -1) {
		language, text := block[1], block[2]
		switch name := fileName.FindStringSubmatch(text); {
		case language == "sh":
			r.run(text)
		case name != nil:
			mesh.Write(r.t, r.dir, map[string]string{name[1]: text})
		default:
			others = append(others, language)
		}
	}
	return others
}

func (r *reader) run(commands string) {
	var variable string
	for _, found := range step.FindAllStringSubmatch(commands, -1) {
		command, want := found[1], found[2]
		r.t.Log("$", command)
		if strings.Contains(strings.Fields(command)[0], "=") { // A variable lives only as long as its shell.
			variable = command + "\n"
		} else {
			r.follow(variable+command, want)
		}
	}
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
		// The watcher may push the new version's folder before the file in it has been written.
		halfway := strings.Replace(r.answer, `"version":1`, `"version":2`, 1)
		mesh.Becomes(r.t, "the edit is served", func() string { return r.shell(command) }, want, r.answer, halfway)
		r.edited = false
	default:
		require.Equal(r.t, want, r.shell(command))
		r.answer = want
	}
}

func (r *reader) shell(command string) string {
	require.True(r.t, r.http != "" || needsNoServer.MatchString(command), "no server runs yet")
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
