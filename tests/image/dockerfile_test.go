//go:build deploy

package image

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// stage is what a Dockerfile has made so far of one FROM.
type stage struct {
	root
	entrypoint, cmd []string
}

// build follows a Dockerfile. An instruction or option that it does not know fails the test.
type build struct {
	t       *testing.T
	context string
	// secrets has files by id.
	secrets map[string]string
	// steps has the instructions of each stage, from its FROM on. A last stage with no name is "".
	steps map[string][]string
	done  map[string]stage
}

func newBuild(t *testing.T, dockerfile, context string) *build {
	b := &build{t: t, context: context, steps: map[string][]string{}, done: map[string]stage{}}
	content, err := os.ReadFile(dockerfile)
	require.NoError(t, err)
	text := strings.ReplaceAll(regexp.MustCompile(`(?m)^\s*#.*\n`).ReplaceAllString(string(content), ""), "\\\n", "")
	name, arguments := "", map[string]string{}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		switch verb, rest, _ := strings.Cut(line, " "); verb {
		case "":
		case "ARG":
			key, value, _ := strings.Cut(rest, "=")
			arguments[key] = value
		case "FROM":
			rest, name, _ = strings.Cut(rest, " AS ")
			b.steps[name] = []string{os.Expand(rest, func(key string) string { return arguments[key] })}
		default:
			b.steps[name] = append(b.steps[name], line)
		}
	}
	return b
}

// stage builds one, and those that it needs. The error is that of a RUN, with its output.
func (b *build) stage(name string) (s stage, err error) {
	if s, done := b.done[name]; done {
		return s, nil
	}
	steps := b.steps[name]
	require.NotEmpty(b.t, steps, "there is no stage %q", name)
	if _, own := b.steps[steps[0]]; own {
		s, err = b.stage(steps[0])
	} else {
		s = b.standIn(steps[0])
	}
	for _, step := range steps[1:] {
		if err != nil {
			break
		}
		start := time.Now()
		s, err = b.follow(s, step)
		b.t.Logf("%5.1f s  %.90s", time.Since(start).Seconds(), step)
	}
	b.done[name] = s
	return s, err
}

// standIn gives what takes the place of a registry's image.
func (b *build) standIn(image string) stage {
	s := stage{root: root{layers: []string{debian(b.t)}, user: "0:0", dir: "/", env: []string{"HOME=/root", "PATH=/usr/local/go/bin:/usr/local/bin:/usr/sbin:/usr/bin"}}}
	// As in Python's image, pip may install into /usr/local. As in any container, there is a file of hosts.
	s, err := b.run(s, nil, "rm /usr/lib/python3*/EXTERNALLY-MANAGED && ln -s /usr/bin/python3 /usr/local/bin/python && echo 127.0.0.1 localhost >/etc/hosts")
	require.NoError(b.t, err)
	switch repository, _, _ := strings.Cut(image, ":"); repository {
	case "python":
	case "golang":
		s.mounts = [][]string{{"--bind", "-r", "/usr/bin", "/usr/bin"}, {"--bind", "-r", "/usr/lib", "/usr/lib"},
			{"--bind", "-r", "/usr/include", "/usr/include"}, {"--bind", "-r", b.goVariable("GOROOT"), "/usr/local/go"}}
		s.env = append(s.env, "GOPATH=/go")
	case "mambaorg/micromamba":
		program, err := exec.LookPath("micromamba")
		require.NoError(b.t, err)
		s.mounts = [][]string{{"--bind", "-r", program, "/usr/local/bin/micromamba"}}
	default:
		b.t.Fatalf("nothing stands in for %s", image)
	}
	return s
}

func (b *build) goVariable(name string) string {
	return strings.TrimSpace(run(b.t, exec.Command("go", "env", name)))
}

func (b *build) follow(s stage, step string) (stage, error) {
	verb, rest, _ := strings.Cut(step, " ")
	var options []string
	for strings.HasPrefix(rest, "--") {
		option, after, _ := strings.Cut(rest, " ")
		options, rest = append(options, option), strings.TrimSpace(after)
	}
	switch verb {
	case "RUN":
		return b.run(s, options, rest)
	case "COPY":
		return b.copy(s, options, strings.Fields(rest))
	case "ENV":
		require.NotRegexp(b.t, `["'$]`, rest)
		s.env = slices.Concat(s.env, strings.Fields(rest))
	case "WORKDIR":
		s, err := b.run(s, nil, quote("mkdir", "-p", rest))
		s.dir = rest
		return s, err
	case "USER":
		s.user = rest
	case "ENTRYPOINT":
		return s, json.Unmarshal([]byte(rest), &s.entrypoint)
	case "CMD":
		return s, json.Unmarshal([]byte(rest), &s.cmd)
	case "EXPOSE":
	default:
		b.t.Fatalf("unknown instruction: %s", step)
	}
	return s, nil
}

func (b *build) run(s stage, options []string, script string) (stage, error) {
	r := s.connected()
	r.env = append(r.env, "LD_PRELOAD=libeatmydata.so", "DEBIAN_FRONTEND=noninteractive")
	for _, option := range options {
		switch id, isSecret := strings.CutPrefix(strings.TrimSuffix(option, ",uid=10001"), "--mount=type=secret,id="); {
		case option == "--network=none":
			r.offline = true
		case isSecret && b.secrets[id] == "":
		case isSecret:
			r.mounts = append(r.mounts, []string{"--bind", "-r", b.secrets[id], "/run/secrets/" + id})
		default: // This host's caches spare Go from compiling the dependencies again.
			target := strings.TrimPrefix(option, "--mount=type=cache,target=")
			variable := map[string]string{"/go/pkg/mod": "GOMODCACHE", "/root/.cache/go-build": "GOCACHE"}[target]
			require.NotEmpty(b.t, variable, "unknown option %s", option)
			r.mounts = append(r.mounts, []string{"--bind", b.goVariable(variable), target})
		}
	}
	layer := filepath.Join(b.t.TempDir(), "layer")
	draft := layer
	if strings.HasPrefix(s.layers[0], kept()) {
		layer = keptLayer(s.layers, slices.Concat(s.env, options, []string{s.user, s.dir, script})...)
		draft = layer + ".partial"
		require.NoError(b.t, os.RemoveAll(draft))
	}
	if _, err := os.Stat(layer); err != nil {
		if output, err := mesh.Tie(b.t, r.command(b.t, draft, r.inside("/bin/sh", "-c", script))).CombinedOutput(); err != nil {
			return s, fmt.Errorf("RUN %s %s: %w\n%s", strings.Join(options, " "), script, err, output)
		}
		if draft != layer {
			require.NoError(b.t, os.Rename(draft, layer))
		}
	}
	s.layers = slices.Concat([]string{layer}, s.layers)
	return s, nil
}

func (b *build) copy(s stage, options, paths []string) (stage, error) {
	sources, target := paths[:len(paths)-1], paths[len(paths)-1]
	from, owner := b.context, "0:0"
	for _, option := range options {
		switch key, value, _ := strings.Cut(option, "="); key {
		case "--chown":
			owner = value
		case "--from":
			other, err := b.stage(value)
			if err != nil {
				return s, err
			}
			from = b.t.TempDir()
			other.mounts = nil
			run(b.t, other.command(b.t, filepath.Join(b.t.TempDir(), "unused"), `cd "$ROOT" && `+quote("cp", "-a", "--parents", "."+sources[0], from)))
		default:
			b.t.Fatalf("unknown option %s", option)
		}
	}
	intoFolder := strings.HasSuffix(target, "/")
	if !filepath.IsAbs(target) {
		target = filepath.Join(s.dir, target)
	}
	var script []string
	for _, source := range sources {
		source, to := filepath.Join(from, source), target
		if info, err := os.Stat(source); err == nil && !info.IsDir() && intoFolder {
			to = filepath.Join(target, filepath.Base(source))
		}
		inRoot := func(path string) string { return ` "$ROOT"` + quote(path) }
		script = append(script, "mkdir -p"+inRoot(filepath.Dir(to)), quote("cp", "-aT", source)+inRoot(to), quote("chown", "-hR", owner)+inRoot(to))
	}
	layer, r := filepath.Join(b.t.TempDir(), "layer"), s.root
	r.mounts = nil
	run(b.t, r.command(b.t, layer, strings.Join(script, "\n")))
	s.layers = slices.Concat([]string{layer}, s.layers)
	return s, nil
}

// repositoryContext copies what .dockerignore lets through: the paths after a "!", less the names after a "**/".
func repositoryContext(t *testing.T) string {
	context, text := t.TempDir(), mesh.Read(t, ".dockerignore")
	require.Contains(t, text, "\n*\n")
	for _, allowed := range regexp.MustCompile(`(?m)^!(.+)`).FindAllStringSubmatch(text, -1) {
		cmd := exec.Command("cp", "-a", "--parents", allowed[1], context)
		cmd.Dir = mesh.Path()
		run(t, cmd)
	}
	for _, ignored := range regexp.MustCompile(`(?m)^\*\*/(.+)`).FindAllStringSubmatch(text, -1) {
		require.NoError(t, filepath.WalkDir(context, func(path string, entry fs.DirEntry, err error) error {
			if matches, _ := filepath.Match(ignored[1], filepath.Base(path)); err != nil || !matches {
				return err
			}
			if entry.IsDir() {
				return cmp.Or(os.RemoveAll(path), fs.SkipDir)
			}
			return os.Remove(path)
		}))
	}
	return context
}
