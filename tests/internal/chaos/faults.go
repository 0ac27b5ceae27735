package chaos

import (
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// role is what a fault hits. Those of services are their commands.
type role string

const (
	replicas   role = "model"
	ensembles  role = "ensemble"
	gateways   role = "gateway"
	anyService role = "any service"
	brokers    role = "brokers"
	theModel   role = "the model"
	everything role = "everything"
)

const (
	// freezeTime is long enough for others to take over what the frozen process holds.
	freezeTime = wire.AckWait + 2*time.Second
	// cutTime is how long a service is cut off. Its links are silent for the first half, and closed for the second.
	cutTime = 3 * time.Second
	// A broker that was cut off can stay behind for minutes, as docs/operate/cluster.md explains. After rejoinTime the run
	// restarts it, which ends that for the queues in memory. After restartTime it applies the remedy for those on disk.
	rejoinTime  = 8 * time.Second
	restartTime = 45 * time.Second
)

type fault struct {
	name        string
	role        role
	losesLeader bool
	// strike returns what brings its victim back.
	strike func(*stage, role) (heal func())
}

func kinds() []fault {
	return []fault{
		{name: "SIGKILL of a replica", role: replicas, strike: kill},
		{name: "SIGSTOP of a replica", role: replicas, strike: freeze},
		{name: "SIGKILL of an ensemble", role: ensembles, strike: kill},
		{name: "SIGSTOP of an ensemble", role: ensembles, strike: freeze},
		{name: "SIGKILL of a gateway", role: gateways, strike: kill},
		{name: "SIGSTOP of a gateway", role: gateways, strike: freeze},
		{name: "A service cut off for " + cutTime.String(), role: anyService, strike: cutOff},
		{name: "SIGKILL of a leader", role: brokers, losesLeader: true, strike: killLeader},
		{name: "SIGSTOP of a leader", role: brokers, losesLeader: true, strike: freezeLeader},
		{name: "A leader's routes cut", role: brokers, losesLeader: true, strike: isolateLeader},
		{name: "SIGKILL and restart of all brokers", role: brokers, strike: restartCluster},
		{name: "A burst of inputs that raise", role: theModel, strike: sendBadInputs},
		{name: "A request that hangs", role: theModel, strike: hangRequest},
		{name: "A dependency down for " + outageTime.String(), role: theModel, strike: stopDependency},
		{name: "Rolling restart", role: everything, strike: roll},
	}
}

func serviceRoles() []role { return []role{replicas, ensembles, gateways} }

func (f fault) aimed(random *rand.Rand) fault {
	if f.role == anyService {
		f.role = serviceRoles()[random.IntN(len(serviceRoles()))]
	}
	return f
}

func kill(s *stage, r role) func() {
	victim := s.pick(r)
	victim.harm()
	victim.Kill()
	return victim.start
}

func freeze(s *stage, r role) func() {
	victim, thaw := s.pick(r), time.After(freezeTime)
	victim.harm()
	victim.Signal(syscall.SIGSTOP)
	return func() {
		<-thaw
		victim.Signal(syscall.SIGCONT)
		victim.away.Store(false)
	}
}

// cutOff leaves a gateway in use, whose callers must still be told by their deadlines.
func cutOff(s *stage, r role) func() {
	links, mended := s.pick(r).links, make(chan struct{})
	each(links, (*mesh.Proxy).Stall)
	time.AfterFunc(cutTime/2, func() {
		each(links, (*mesh.Proxy).Cut)
		time.AfterFunc(cutTime/2, func() {
			each(links, (*mesh.Proxy).Mend)
			close(mended)
		})
	})
	return func() { <-mended }
}

func killLeader(s *stage, _ role) func() {
	s.leader.Kill()
	return s.leader.Start
}

func freezeLeader(s *stage, _ role) func() {
	s.leader.Signal(syscall.SIGSTOP)
	return func() { s.leader.Signal(syscall.SIGCONT) }
}

// isolateLeader leaves the broker its clients, who have to find out that it is of no use.
func isolateLeader(s *stage, _ role) func() {
	victim, routes := s.leader, s.Routes(s.leader)
	each(routes, (*mesh.Proxy).Cut)
	return func() {
		each(routes, (*mesh.Proxy).Mend)
		if catchesUp(victim, rejoinTime) {
			return
		}
		s.t.Logf("%s has not caught up; restarting it", victim.Name)
		victim.Kill()
		victim.Start()
		if !catchesUp(victim, restartTime) {
			s.t.Logf("%s has still not caught up; starting it with an empty folder", victim.Name)
			s.startEmpty(victim)
		}
	}
}

func catchesUp(b *mesh.Member, within time.Duration) bool {
	for began := time.Now(); !b.Healthy(); time.Sleep(errorPause) {
		if time.Since(began) > within {
			return false
		}
	}
	return true
}

// startEmpty has a broker take all of its copies anew from the other two.
func (s *stage) startEmpty(victim *mesh.Member) {
	for _, b := range s.Brokers {
		if b != victim {
			mesh.Until(s.t, b.Name+" is healthy", b.Healthy)
		}
	}
	victim.Kill()
	require.NoError(s.t, os.RemoveAll(victim.DataDir))
	victim.Start()
}

func restartCluster(s *stage, _ role) func() {
	each(s.Brokers, func(b *mesh.Member) { b.Signal(syscall.SIGKILL) })
	each(s.Brokers, func(b *mesh.Member) { b.Wait() })
	s.StartBrokers()
	return func() {}
}

// roll follows the order of an upgrade.
func roll(s *stage, _ role) func() {
	for _, b := range s.Brokers {
		began := time.Now()
		b.Stop()
		stopped := time.Now()
		b.Start()
		s.AwaitHealthy()
		s.t.Logf("%s stopped in %.1f s, and was healthy %.1f s later", b.Name, stopped.Sub(began).Seconds(), time.Since(stopped).Seconds())
	}
	for _, r := range serviceRoles() {
		for _, service := range s.services[r] {
			service.retire()
			service.start()
			service.awaitReady()
		}
	}
	return func() {}
}

func each[T any](items []T, do func(T)) {
	for _, item := range items {
		do(item)
	}
}
