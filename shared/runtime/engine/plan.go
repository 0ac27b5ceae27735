package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // for the launcher
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// What `command` and `args` may have in an argument.
const (
	portMark   = "{port}"
	socketMark = "{socket}"
	dirMark    = "{dir}"
	nameMark   = "{name}"
)

const (
	// LlamaVariable names llama.cpp's server, where that is not on the PATH.
	LlamaVariable = "JETINFER_LLAMA_SERVER"
	// LlamaAdvice says how to get it.
	LlamaAdvice = "install it with `conda install -c conda-forge llama.cpp` or `brew install llama.cpp`, or set " + LlamaVariable + " to a copy of llama-server"
	// keyVariable gives an engine the key that each request has. Unlike its arguments, its environment is closed to other users.
	keyVariable = "ENGINE_API_KEY"
	// maxTempDir leaves room in a socket's path, of about 100 bytes, for the names that engines add.
	maxTempDir = 30
)

//go:embed launch.py
var launcher []byte

// FindLlama returns the path of llama.cpp's server.
func FindLlama() (string, error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv(LlamaVariable), "llama-server"))
	if err != nil {
		return "", fmt.Errorf("GGUF files need llama.cpp (%w); %s", err, LlamaAdvice)
	}
	return filepath.Abs(path)
}

// plan is how to start one instance's engine, each time.
type plan struct {
	settings
	kind    kind
	version *spec.Version
	dir     string
	device  load.Device
	log     *slog.Logger
	// program is llama-server, or the Python of the model's environment. A command may have none.
	program string
}

func newPlan(r load.Request) (p *plan, err error) {
	p = &plan{version: r.Version, log: r.Log.With("model", r.Version.Model, "version", r.Version.Number)}
	if err := json.Unmarshal(r.Version.With, &p.settings); err != nil {
		return nil, fmt.Errorf("reading the settings of %v: %w", r.Version, err)
	}
	var known bool
	p.kind, known = kinds()[p.Engine]
	if len(p.Command) > 0 {
		p.kind = kind{health: cmp.Or(p.Health, "/health"), arguments: commandArguments, slots: defaultSlots}
	} else if !known {
		return nil, fmt.Errorf("%v has engine %q, which this jetinfer does not know; upgrade it", r.Version, p.Engine)
	}
	p.dir, err = filepath.Abs(r.Dir)
	return p, err
}

// name is for messages.
func (p *plan) name() string {
	if p.Engine == "" {
		return p.Command[0]
	}
	return p.Engine
}

// install finds the program, and builds its environment if it has one.
func (p *plan) install(ctx context.Context, gpu bool) (err error) {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(p.dir, name))
		return err == nil
	}
	switch {
	case p.Engine == llamaCpp:
		p.program, err = FindLlama()
	case p.Engine != "" || p.Command[0] == "python" || p.version.Python != "" || has("requirements.txt") || has("pyproject.toml"):
		needs := pyenv.Requirements{Dir: p.dir, Python: p.version.Python, Defaults: p.kind.packages, CPUTorch: !gpu && p.Engine == transformers}
		p.program, err = pyenv.Interpreter(ctx, needs, p.log)
	}
	return err
}

// address is where one process of an engine listens, and what is kept from other users for it.
type address struct {
	// private is a folder that only this user may enter.
	private string
	// socket is empty where port is used.
	socket string
	port   int
	key    string
}

func (p *plan) newAddress() (a address, err error) {
	if p.Engine == sglang || p.Engine == "" && strings.Contains(strings.Join(slices.Concat(p.Command, p.Args), " "), portMark) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return a, err
		}
		defer listener.Close()
		a.port = listener.Addr().(*net.TCPAddr).Port
	}
	parent := os.TempDir()
	if len(parent) > maxTempDir || !filepath.IsAbs(parent) {
		parent = "/tmp"
	}
	a.key = rand.Text()
	a.private, err = os.MkdirTemp(parent, privatePrefix)
	if a.port == 0 {
		a.socket = filepath.Join(a.private, "api.sock")
	}
	return a, err
}

// command returns what the keeper is to run.
func (p *plan) command(a address) (arguments, variables []string, workDir string, err error) {
	marks := strings.NewReplacer(portMark, strconv.Itoa(a.port), socketMark, a.socket, dirMark, p.dir, nameMark, p.version.Model)
	line := &commandLine{}
	for _, argument := range slices.Concat(p.Command, p.Args) {
		line.given = append(line.given, marks.Replace(argument))
	}
	arguments, err = p.kind.arguments(p, a, line)
	if err != nil {
		return nil, nil, "", err
	}
	variables = append(pyenv.Environ(), keyVariable+"="+a.key, "PYTHONUNBUFFERED=1")
	variables = append(variables, line.variables...)
	if p.program != "" && p.Engine != llamaCpp {
		variables = append(variables, "PATH="+filepath.Dir(p.program)+string(os.PathListSeparator)+os.Getenv("PATH"))
	}
	// A command that asks for no GPU may still find one by itself, as a Python model may.
	if p.version.GPU != nil {
		variables = append(variables, p.device.Variable())
	}
	if p.Engine == "" {
		return arguments, variables, p.dir, nil
	}
	// Engines load libraries and modules from their working folder, which a model's files must not supply.
	return arguments, variables, a.private, nil
}

// launched is the start of a command that runs an engine through launch.py.
func (p *plan) launched(a address, arguments ...string) ([]string, error) {
	script := filepath.Join(a.private, "launch.py")
	return append([]string{p.program, script, p.Engine}, arguments...), os.WriteFile(script, launcher, 0o600)
}

// commandLine joins the user's arguments with defaults.
type commandLine struct{ given, defaults, variables []string }

// offer adds a flag unless the user has given it under any of its names, which are separated by spaces.
func (l *commandLine) offer(names string, values ...any) {
	aliases := strings.Fields(names)
	if _, found := findFlag(l.given, aliases...); found {
		return
	}
	l.defaults = append(l.defaults, aliases[0])
	for _, value := range values {
		l.defaults = append(l.defaults, fmt.Sprint(value))
	}
}

// between puts the flags that must hold last, where they win even over an abbreviation.
func (l *commandLine) between(start []string, fixed ...string) []string {
	return slices.Concat(start, l.defaults, l.given, fixed)
}

type flag struct{ name, value string }

// findFlag returns the last argument that has one of the names. The engines take underscores for hyphens.
func findFlag(arguments []string, names ...string) (flag, bool) {
	for i, argument := range slices.Backward(arguments) {
		name, value, joined := strings.Cut(argument, "=")
		if !slices.Contains(names, strings.ReplaceAll(name, "_", "-")) {
			continue
		}
		if !joined && i+1 < len(arguments) {
			value = arguments[i+1]
		}
		return flag{name, value}, true
	}
	return flag{}, false
}
