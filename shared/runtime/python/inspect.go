package python

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv/lines"
)

const (
	// importTimeout allows for a first import of PyTorch from a slow disk.
	importTimeout = 5 * time.Minute
	// slowImport is when a push says what it is waiting for.
	slowImport = 5 * time.Second
	// maxDescription keeps the versions of a model within its record.
	maxDescription = 192 << 10
	// maxCopied is the largest file that an import gets a copy of. Larger ones, such as weights, are linked.
	maxCopied = 1 << 20
)

// description is what describe.py finds out about a class.
type description struct {
	Typed   *spec.Typed   `json:"typed"`
	Inputs  []tensor.Info `json:"inputs"`
	Outputs []tensor.Info `json:"outputs"`
	Yields  []tensor.Info `json:"yields"`
	// Batched means that the class has predict_batch.
	Batched bool `json:"batched"`
	// Async means that its method is a coroutine.
	Async bool `json:"async"`
	// Answer is all that a shipped class gives.
	Answer json.RawMessage `json:"answer"`
	// Error is set in place of all that. Raised tells an exception in the model's code from a mistake in its hints.
	Error  string `json:"error"`
	Raised bool   `json:"raised"`
}

// inspection is one reading of a class's signature, in a temporary folder that is laid out as a replica's will be.
type inspection struct {
	*modeldir.Builder
	python, dir string
	// origins has the user's own path for each file that is in place.
	origins map[string]string
}

// inspect imports a version's module in its environment, and reads the signature of its class without making an instance.
func inspect(ctx context.Context, b *modeldir.Builder, config typedConfig) (description, error) {
	in, err := newInspection(ctx, b, pyenv.Requirements{Folder: b.Dir, Python: b.Python})
	if err != nil {
		return description{}, err
	}
	defer in.remove()
	request := map[string]any{"typed": config}
	// Few modules read their weights when they are imported, so what must be downloaded is fetched only after a failure.
	remote := slices.DeleteFunc(b.Dir.Names(), func(name string) bool { return b.Dir.IsLocal(name) || filepath.Ext(name) == ".py" })
	d, err := in.run(ctx, request, remote)
	if err == nil && d.Raised && len(remote) > 0 {
		d, err = in.run(ctx, request, nil)
	}
	switch {
	case err != nil:
		return d, err
	case d.Raised:
		return d, fmt.Errorf("%s failed when it was imported to read its signature:\n%s", b.Entry, d.Error)
	case d.Error != "":
		return d, errors.New(d.Error)
	}
	return d, nil
}

func newInspection(ctx context.Context, b *modeldir.Builder, requirements pyenv.Requirements) (inspection, error) {
	python, err := pyenv.Interpreter(ctx, requirements, b.Log.With("model", b.Model))
	if err != nil {
		return inspection{}, err
	}
	temporary, err := filepath.EvalSymlinks(os.TempDir())
	if err != nil {
		return inspection{}, err
	}
	scratch, err := os.MkdirTemp(temporary, "jetinfer-push-")
	return inspection{Builder: b, python: python, dir: filepath.Join(scratch, b.Model), origins: map[string]string{}}, err
}

func (in inspection) remove() { _ = os.RemoveAll(filepath.Dir(in.dir)) }

// run adds what every request of describe.py has to the fields, and leaves the named files out.
func (in inspection) run(ctx context.Context, fields map[string]any, without []string) (d description, err error) {
	for _, name := range in.Dir.Names() {
		if _, placed := in.origins[name]; placed || slices.Contains(without, name) {
			continue
		}
		if err := in.place(name); err != nil {
			return d, err
		}
	}
	answer := filepath.Join(filepath.Dir(in.dir), ".description")
	maps.Copy(fields, map[string]any{"dir": in.dir, "entry": in.Entry, "model": in.Model, "answer": answer, "seconds": importTimeout.Seconds()})
	request, err := json.Marshal(fields)
	if err != nil {
		return d, err
	}
	_ = os.Remove(answer) // That of an earlier try.
	output, ending := in.execute(ctx, request)
	if ctx.Err() != nil {
		return d, context.Cause(ctx)
	}
	text, err := os.ReadFile(answer)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return d, fmt.Errorf("importing %s to read its signature ended Python (%w), or took over %v; do slow work in load. Its last output:\n%s",
			in.Entry, cmp.Or(ending, errors.New("exit status 0")), importTimeout, in.withOwnPaths(output))
	case len(text) > maxDescription:
		return d, fmt.Errorf("the signature of %s takes %d bytes, with its docstrings and choices; the limit is %d", in.Entry, len(text), maxDescription)
	case err == nil:
		err = json.Unmarshal(text, &d)
	}
	if err != nil {
		return d, fmt.Errorf("reading the signature of %s: %w", in.Entry, err)
	}
	d.Error = in.withOwnPaths(d.Error)
	return d, nil
}

func (in inspection) place(name string) error {
	source, err := in.Dir.LocalPath(name)
	if err != nil {
		return err
	}
	source, err = filepath.Abs(source)
	if err != nil {
		return err
	}
	in.origins[name] = source
	target := filepath.Join(in.dir, name)
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	if info, err := os.Stat(source); err != nil || info.Size() > maxCopied {
		return errors.Join(err, os.Symlink(source, target))
	}
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	return os.WriteFile(target, content, 0o700)
}

// withOwnPaths makes a traceback name the files that its reader edits.
func (in inspection) withOwnPaths(text string) string {
	for name, origin := range in.origins {
		text = strings.ReplaceAll(text, filepath.Join(in.dir, name)+`"`, origin+`"`)
	}
	return text
}

// execute runs describe.py as a replica runs its host, but with no GPU. It returns the end of what that printed, and how it ended.
func (in inspection) execute(ctx context.Context, request []byte) (string, error) {
	// A fixed seed keeps the order of a set, which a hint may be made from, out of the revision.
	host, guard, err := commands(in.python, []string{child.Device{}.Variable(), "PYTHONHASHSEED=0"})(ctx)
	if err != nil {
		return "", err
	}
	host.Args[len(host.Args)-1] = filepath.Join(host.Dir, "describe.py")
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := guard.StdinPipe(); err != nil {
		return "", err
	}
	if err := guard.Start(); err != nil {
		return "", err
	}
	// Besides the host, this ends whatever the import has started.
	kill := func() { _ = syscall.Kill(-guard.Process.Pid, syscall.SIGKILL) }
	defer func() {
		kill()
		_ = guard.Wait()
	}()
	printed := lines.NewWriter(func(line string) { in.Log.Debug(line, "model", in.Model) })
	host.Stdin, host.Stdout, host.Stderr, host.WaitDelay = bytes.NewReader(request), printed, printed, time.Second
	host.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: guard.Process.Pid}
	if err := host.Start(); err != nil {
		return "", err
	}
	ended := make(chan error, 1)
	go func() { ended <- host.Wait() }()
	// The script ends itself at the timeout, and prints where it was.
	ctx, cancel := context.WithTimeout(ctx, importTimeout+slowImport)
	defer cancel()
	for slow, done := time.After(slowImport), ctx.Done(); ; {
		select {
		case <-slow:
			in.Log.Info("importing "+in.Entry+" to read its signature", "model", in.Model)
		case <-done:
			kill()
			done = nil
		case err := <-ended:
			printed.Flush()
			return printed.Tail(), cmp.Or(err, errors.New("exit status 0"))
		}
	}
}
