package chaos

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// load is callers of every sort, and what they were told.
type load struct {
	*stage
	config Config
	nats   *nats.Conn
	stop   func()
	// strict allows no failure, except of a call that asked for a short deadline.
	strict atomic.Bool
	// serial makes every request differ from all others.
	serial atomic.Int64
	// sent counts the HTTP requests, to spread them over the gateways.
	sent atomic.Int64

	answered, answeredOverNATS, timedOut, broken, refused, repeated atomic.Int64

	mu sync.Mutex // guards the rest
	// open has the calls and tasks that have not ended.
	open map[*operation]bool
	// results has the first result that was seen of each task.
	results  map[string]fingerprint
	lateness time.Duration
}

type operation struct {
	began time.Time
	// via is the gateway that it waits for.
	via atomic.Pointer[service]
}

func startLoad(s *stage, config Config) *load {
	l := &load{stage: s, config: config, nats: s.Connect(), open: map[*operation]bool{}, results: map[string]fingerprint{}}
	ctx, cancel := context.WithCancel(s.t.Context())
	var callers sync.WaitGroup
	l.stop = func() { cancel(); callers.Wait() }
	s.t.Cleanup(l.stop)
	seeds := rand.New(rand.NewPCG(config.Seed, 1))
	start := func(perSecond int, call func(*operation, *rand.Rand)) {
		pace := rate.NewLimiter(rate.Limit(perSecond), 1)
		for range max(perSecond/2, 2) {
			random := rand.New(rand.NewPCG(seeds.Uint64(), 0))
			callers.Go(func() {
				for pace.Wait(ctx) == nil {
					l.track(func(op *operation) { call(op, random) })
				}
			})
		}
	}
	start(config.TaskRate, func(op *operation, random *rand.Rand) { l.runTask(op, l.draw(random), random.IntN(2) == 0) })
	start(config.LiveRate/2, func(op *operation, random *rand.Rand) { l.callPatiently(op, l.draw(random)) })
	start(config.LiveRate/4, func(op *operation, random *rand.Rand) { l.callHastily(op, l.draw(random)) })
	start(config.LiveRate/4, func(_ *operation, random *rand.Rand) { l.callOverNATS(l.draw(random)) })
	return l
}

func (l *load) track(run func(*operation)) {
	l.lull.RLock()
	op := &operation{began: time.Now()}
	l.lull.RUnlock()
	l.mu.Lock()
	l.open[op] = true
	l.mu.Unlock()
	run(op)
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, op)
}

func (l *load) accepted() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.results)
}

// awaitTraffic waits until the callers are under way.
func (l *load) awaitTraffic() {
	goal := l.accepted() + 5
	mesh.Until(l.t, "more tasks have finished", func() bool { return l.accepted() >= goal || l.t.Failed() })
}

// awaitService waits until all that was begun before a moment has ended, and
// until each gateway that is in use has run a new call and a new task of the ensemble.
func (l *load) awaitService(moment time.Time) {
	var probes sync.WaitGroup
	for _, gateway := range l.services[gateways] {
		if gateway.away.Load() {
			continue
		}
		for _, probe := range []func(*operation, request){l.callPatiently, func(op *operation, r request) { l.runTask(op, r, true) }} {
			probes.Go(func() {
				probe(&operation{}, request{model: chain, serial: l.serial.Add(1), width: 2, gateway: gateway})
			})
		}
	}
	probes.Wait()
	l.awaitOperations(moment)
}

// awaitOperations waits until all that was begun before a moment has ended, but for what a frozen gateway holds.
func (l *load) awaitOperations(moment time.Time) {
	mesh.Until(l.t, "the calls and tasks that met the fault have ended", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		for op := range l.open {
			if via := op.via.Load(); op.began.Before(moment) && (via == nil || !via.away.Load()) {
				return false
			}
		}
		return true
	})
}

// send takes the gateways in turn, unless one is given. harmed says that it was killed or frozen meanwhile.
func (l *load) send(op *operation, gateway *service, do func(*mesh.Mesh) mesh.Answer) (answer mesh.Answer, harmed bool) {
	for all, next := l.services[gateways], int(l.sent.Add(1)); ; next++ {
		via := all[next%len(all)]
		if harms := via.harms.Load(); (gateway == nil || via == gateway) && via.use() {
			op.via.Store(via)
			answer = do(via.client.Load())
			via.inUse.RUnlock()
			op.via.Store(nil)
			return answer, via.harms.Load() != harms
		}
	}
}
