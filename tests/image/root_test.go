//go:build deploy

package image

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// kept gives a folder that outlives the tests. It holds plain files, and nothing is ever mounted below it.
func kept(name ...string) string { return mesh.Path("bin", "roots", filepath.Join(name...)) }

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := mesh.Tie(t, cmd).CombinedOutput()
	require.NoError(t, err, "%s\n%s", cmd, output)
	return string(output)
}

// debian returns Debian 12 with its Python. It is made once.
func debian(t *testing.T) string {
	dir := kept("debian")
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	draft := dir + ".partial"
	require.NoError(t, os.RemoveAll(draft))
	require.NoError(t, os.MkdirAll(draft, 0o755))
	run(t, exec.Command("unshare", "--mount", "--pid", "--fork", "--kill-child", "eatmydata",
		"debootstrap", "--variant=minbase", "--include=eatmydata,ca-certificates,python3-venv,python3-pip", "bookworm", draft))
	require.NoError(t, os.Rename(draft, dir))
	return dir
}

// root is a stack of layers, and how a process starts on it.
type root struct {
	// layers has the newest first.
	layers    []string
	env       []string
	user, dir string
	// mounts has the arguments of mount, of which the last is a path inside.
	mounts [][]string
	// offline gives it a network of its own, with only loopback.
	offline, readOnly bool
}

func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// command runs a shell script on the host, with the root at $ROOT and its changes in the folder upper.
// All is mounted in a namespace that ends with the command, so removing a folder can never reach the host's files.
func (r root) command(t *testing.T, upper, script string) *exec.Cmd {
	point, work := t.TempDir(), upper+".work"
	t.Cleanup(func() { _ = os.RemoveAll(work) })
	lines := []string{
		"set -eu", "ROOT=" + quote(point), quote("mkdir", "-p", upper, work),
		quote("mount", "-t", "overlay", "overlay", "-o", "lowerdir="+strings.Join(r.layers, ":")+",upperdir="+upper+",workdir="+work, point),
		quote("mount", "-t", "proc", "proc", point+"/proc"),
		quote("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", point+"/dev"),
		`cp -a /dev/null /dev/zero /dev/random /dev/urandom "$ROOT/dev"; ln -s /proc/self/fd "$ROOT/dev/fd"; mkdir -m 1777 "$ROOT/dev/shm"`,
	}
	for _, mount := range r.mounts {
		arguments, target := mount[:len(mount)-1], point+mount[len(mount)-1]
		if info, err := os.Stat(arguments[len(arguments)-1]); err == nil && !info.IsDir() {
			lines = append(lines, quote("mkdir", "-p", filepath.Dir(target)), quote("touch", target))
		} else {
			lines = append(lines, quote("mkdir", "-p", target))
		}
		lines = append(lines, quote(slices.Concat([]string{"mount"}, arguments, []string{target})...))
	}
	if r.readOnly {
		lines = append(lines, `mount -o remount,bind,ro "$ROOT"`)
	}
	namespaces := []string{"--mount", "--propagation", "private", "--pid", "--fork", "--kill-child"}
	if r.offline {
		namespaces, lines = append(namespaces, "--net"), append(lines, "ip link set lo up")
	}
	return exec.Command("unshare", append(namespaces, "sh", "-c", strings.Join(append(lines, script), "\n"))...)
}

// inside is the script for command that runs a program in the root, as its user and with only its variables.
func (r root) inside(words ...string) string {
	return `exec chroot --userspec=` + quote(r.user) + ` "$ROOT" ` + quote(slices.Concat([]string{"/usr/bin/env", "-i", "-C", r.dir}, r.env, words)...)
}

// connected lends the root this host's way to the network: its name server, its certificates and its installers' variables.
func (r root) connected() root {
	r.mounts, r.env = slices.Clone(r.mounts), slices.Clone(r.env)
	const certificates = "/etc/ssl/certs/ca-certificates.crt"
	r.mounts = append(r.mounts, []string{"--bind", "-r", "/etc/resolv.conf", "/etc/resolv.conf"}, []string{"--bind", "-r", certificates, certificates})
	r.env = append(r.env, "SSL_CERT_FILE="+certificates, "PIP_CERT="+certificates)
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy", "PIP_INDEX_URL", "GOPROXY"} {
		if value := os.Getenv(name); value != "" {
			r.env = append(r.env, name+"="+value)
		}
	}
	return r
}

// keptLayer names the layer that a step makes on kept ones, so that later runs can reuse it as Docker does.
func keptLayer(below []string, step ...string) string {
	return kept(fmt.Sprintf("%x", sha256.Sum256([]byte(quote(slices.Concat(below, step)...))))[:16])
}
