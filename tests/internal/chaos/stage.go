package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// The models. The first sleeps, so that most faults find its replicas at work, and the chain doubles its echo.
const (
	echo  = "echo"
	chain = "chain"
)

// limits keeps a patient call from running out of time only because faults are frequent.
const limits = "queue: {timeout: 4m}\n"

// stage is three brokers, two gateways, three replicas and two ensembles.
type stage struct {
	*mesh.Cluster
	t        *testing.T
	random   *rand.Rand
	js       jetstream.JetStream
	services map[role][]*service
	// control is the folder that steers echo.
	control string
	// leader is the broker that this round's fault hits.
	leader *mesh.Member
	// lull keeps callers from beginning more while it is locked.
	lull sync.RWMutex
}

// service is the place of one process, which outlives it. Each has links of its own to the brokers.
type service struct {
	*mesh.Process
	t     *testing.T
	role  role
	links []*mesh.Proxy
	ready bool

	// The rest is what a load balancer knows of a gateway.
	client atomic.Pointer[mesh.Mesh]
	away   atomic.Bool
	// harms counts the kills and freezes, which excuse the requests that they meet.
	harms atomic.Int64
	// inUse is read-locked for each request.
	inUse sync.RWMutex
}

func newStage(t *testing.T, random *rand.Rand) *stage {
	s := &stage{Cluster: mesh.NewCluster(t), t: t, random: random, services: map[role][]*service{}, control: t.TempDir()}
	dir := mesh.Folder(t, map[string]string{
		"double/model.onnx": mesh.Read(t, "tests/testdata/models/double/model.onnx"),
		"double/model.yaml": limits,
		echo + "/model.py":  mesh.Read(t, "tests/testdata/chaos/model.py"),
		echo + "/model.yaml": limits + fmt.Sprintf(`
inputs:  [{name: x, datatype: FP32, shape: [-1, -1]}]
outputs: [{name: y, datatype: FP32, shape: [-1, -1]}, {name: replica, datatype: INT64, shape: [-1]}]
batch: {max_rows: 64}
timeout: 1m # The default, which the longer queue.timeout would change.
parameters: {control: %q}`, s.control),
		chain + "/model.yaml": limits + `
inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]
steps:
  first:  {model: echo, inputs: {x: x}}
  second: {model: double, inputs: {x: first.y}}
outputs: [{name: y, from: second.y}, {name: replica, from: first.replica}]`,
	})
	s.AwaitHealthy()
	s.Push(dir)
	for _, r := range []role{replicas, replicas, replicas, ensembles, ensembles, gateways, gateways} {
		added := &service{t: t, role: r}
		for _, b := range s.Brokers {
			added.links = append(added.links, mesh.NewProxy(t, b.Address))
		}
		added.start()
		s.services[r] = append(s.services[r], added)
	}
	var err error
	s.js, err = jetstream.New(s.Connect())
	require.NoError(t, err)
	s.awaitWhole()
	return s
}

func (s *stage) pick(r role) *service { return s.services[r][s.random.IntN(len(s.services[r]))] }

// aim finds the leader of one of the streams that all of the load needs.
func (s *stage) aim() {
	streams := []string{wire.StreamName(infer.Live, echo), wire.StreamName(infer.Tasks, echo), wire.RecordsName(echo)}
	name := streams[s.random.IntN(len(streams))]
	mesh.Until(s.t, name+" has a leader", func() bool {
		info := s.inspect(name)
		found := slices.IndexFunc(s.Brokers, func(b *mesh.Member) bool { return info != nil && b.Name == info.Cluster.Leader })
		s.leader = s.Brokers[max(found, 0)]
		return found >= 0
	})
}

func (s *stage) inspect(name string) *jetstream.StreamInfo {
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Second)
	defer cancel()
	stream, err := s.js.Stream(ctx, name)
	if err != nil {
		return nil
	}
	return stream.CachedInfo()
}

func (s *stage) awaitWhole() {
	s.AwaitHealthy()
	for _, r := range serviceRoles() {
		each(s.services[r], (*service).awaitReady)
	}
}

func (s *stage) awaitEmptyQueues() {
	for _, model := range []string{chain, echo, "double"} {
		name := wire.StreamName(infer.Tasks, model)
		mesh.Until(s.t, name+" is empty", func() bool {
			info := s.inspect(name)
			return info != nil && info.State.Msgs == 0
		})
	}
}

func (s *service) start() {
	var urls []string
	for _, link := range s.links {
		urls = append(urls, "nats://"+link.Address())
	}
	args := []string{string(s.role)}
	if s.role == gateways {
		args = append(args, "--http", "127.0.0.1:0")
	}
	s.Process, s.ready = mesh.At(s.t, strings.Join(urls, ",")).Start(args...), false
}

func (s *service) awaitReady() {
	if s.ready {
		return
	}
	s.ready = true
	switch s.role {
	case gateways:
		client := mesh.At(s.t, "")
		client.HTTP, client.GRPC = s.Await(`HTTP +(\S+)\n`), s.Await(`gRPC +(\S+)\n`)
		s.client.Store(client)
		s.away.Store(false)
	case replicas:
		s.AwaitNth(2, `msg=serving`)
	default:
		s.Await(`msg=serving`)
	}
}

func (s *service) harm() {
	s.away.Store(true)
	s.harms.Add(1)
}

// retire takes a gateway out of use first, as a load balancer does.
func (s *service) retire() {
	s.away.Store(true)
	s.inUse.Lock()
	defer s.inUse.Unlock()
	s.Stop()
}

// use reports whether a gateway takes a request now. If so, inUse is to be unlocked after it.
func (s *service) use() bool {
	if !s.inUse.TryRLock() {
		return false
	}
	if s.away.Load() {
		s.inUse.RUnlock()
		return false
	}
	return true
}
