package mesh

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

const (
	// isolatedVariable marks the copy of a test binary that NewNetwork has started.
	isolatedVariable = "JETINFER_TEST_ISOLATED"
	// imageDir has what every host has, as from an image: jetinfer and ONNX Runtime. Hosts cannot write there.
	imageDir = "/run/image"
	// Switch is the test's own address in a Network.
	Switch = "10.77.0.1"
	// hostScript gives a host empty folders in place of all that hold the tests' files, caches and shared memory.
	hostScript = `cd / && mount --bind -o ro ` + imageDir + ` ` + imageDir + ` &&
for dir in "$0" "$HOME" /tmp "${TMPDIR:-/tmp}" /dev/shm; do mkdir -p "$dir" && mount -t tmpfs own "$dir" || exit; done && exec "$@"`
)

// Network joins hosts and the test through a bridge. It has no route to anything else.
type Network struct {
	t     *testing.T
	hosts int
}

// NewNetwork runs the calling test again in user, network and mount namespaces of its own, so that the machine's
// network is never touched. There it returns a network. In the first process it returns nil, once the other has passed.
// It needs Linux, iproute2, and the right to make a user namespace.
func NewNetwork(t *testing.T) *Network {
	t.Helper()
	if os.Getenv(isolatedVariable) == "" {
		again := exec.Command("unshare", "--map-root-user", "--net", "--mount", os.Args[0], "-test.v", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
		again.Env = append(os.Environ(), isolatedVariable+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
		again.Stdout, again.Stderr = t.Output(), t.Output()
		require.NoError(t, Tie(t, again).Run())
		return nil
	}
	n := &Network{t: t}
	n.run("mount -t tmpfs run /run")
	n.makeImage()
	n.run("ip link set lo up", "ip link add name switch type bridge", "ip address add "+Switch+"/24 dev switch", "ip link set switch up")
	return n
}

func (n *Network) makeImage() {
	library := os.Getenv("JETINFER_ONNXRUNTIME")
	if library == "" {
		dir, err := cache.Dir()
		require.NoError(n.t, err)
		found, _ := filepath.Glob(filepath.Join(dir, "onnxruntime", "*", "libonnxruntime.so.*")) // The pattern is valid.
		require.NotEmpty(n.t, found, "run `jetinfer doctor --install`")
		library = found[len(found)-1]
	}
	require.NoError(n.t, os.Mkdir(imageDir, 0o755))
	for from, to := range map[string]string{Binary(): "jetinfer", library: "libonnxruntime.so"} {
		require.NoError(n.t, exec.Command("cp", from, filepath.Join(imageDir, to)).Run())
	}
	n.t.Setenv(binaryVariable, imageDir+"/jetinfer")
}

func (n *Network) run(commands ...string) {
	n.t.Helper()
	for _, command := range commands {
		words := strings.Fields(command)
		output, err := exec.Command(words[0], words[1:]...).CombinedOutput()
		require.NoError(n.t, err, "%s: %s", command, output)
	}
}

// Host is a network namespace with one link to the bridge.
type Host struct {
	network *Network
	name    string
	// Address is its IP address.
	Address string
}

// Host adds a host. The name must suit a network device.
func (n *Network) Host(name string) *Host {
	n.t.Helper()
	n.hosts++
	h := &Host{network: n, name: name, Address: fmt.Sprintf("10.77.0.%d", 1+n.hosts)}
	inside := "ip -netns " + name
	n.run("ip netns add "+name, "ip link add name "+name+" type veth peer name eth0 netns "+name, "ip link set dev "+name+" master switch up",
		inside+" address add "+h.Address+"/24 dev eth0", inside+" link set eth0 up", inside+" link set lo up")
	return h
}

// Start runs jetinfer on the host, with files, shared memory and process ids that no other process sees. End it with Kill.
func (h *Host) Start(args ...string) *Process {
	h.network.t.Helper()
	wrapper := []string{"ip", "netns", "exec", h.name, "unshare", "--mount", "--ipc", "--pid", "--kill-child", "--mount-proc", "sh", "-c", hostScript, Path()}
	variables := []string{"JETINFER_CACHE=/tmp/cache", "JETINFER_ONNXRUNTIME=" + imageDir + "/libonnxruntime.so"}
	return startUnder(h.network.t, wrapper, slices.Concat(variables, args)...)
}

// Unplug drops all of the host's packets until Plug, and tells neither side.
func (h *Host) Unplug() { h.network.run("ip link set dev " + h.name + " nomaster") }

// Plug ends Unplug.
func (h *Host) Plug() { h.network.run("ip link set dev " + h.name + " master switch") }
