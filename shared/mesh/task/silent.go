package task

import (
	"sync"
	"time"
)

const (
	// ownerTimeout is how long a replica may take to say that it still runs a task, and
	// silentTimeout how long once it has failed to. That is remembered for silenceMemory.
	ownerTimeout, silentTimeout = time.Second, 20 * time.Millisecond
	silenceMemory               = 30 * time.Second
)

// silentOwners are replicas that have frozen, or whose host has vanished. Their tasks are
// taken over one by one, and waiting in full for each would hold up the other replicas for minutes.
type silentOwners struct{ owners sync.Map }

// await returns what ask does, or false if that takes long and the owner has been
// silent. ask goes on meanwhile, so that an owner which is only slow is cleared by it.
func (s *silentOwners) await(owner string, ask func() bool) bool {
	if _, silent := s.owners.Load(owner); !silent {
		return ask()
	}
	answer := make(chan bool, 1)
	go func() { answer <- ask() }()
	select {
	case runs := <-answer:
		return runs
	case <-time.After(silentTimeout):
		return false
	}
}

func (s *silentOwners) note(owner string, silent bool) {
	if !silent {
		s.owners.Delete(owner)
	} else if _, known := s.owners.LoadOrStore(owner, nil); !known {
		time.AfterFunc(silenceMemory, func() { s.owners.Delete(owner) })
	}
}
