// Package chaos breaks a mesh on a cluster in a seeded order, under load, and checks what docs/operate/promises.md says of that.
package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// Config sizes a run.
type Config struct {
	// Seed fixes the faults, their order and their victims. Where they hit the load is up to the machine.
	Seed uint64
	// Faults and Tasks are lower bounds. With neither, each kind of fault happens once.
	Faults, Tasks int
	// TaskRate and LiveRate are the most that is sent in a second.
	TaskRate, LiveRate int
	// LargeEvery is the number of requests of which one is too large for a message.
	LargeEvery int
	// Timed also checks speeds, which takes a machine that does nothing else.
	Timed bool
}

const (
	// maxRecovery is how soon after the loss of a leader service must be back.
	maxRecovery = 20 * time.Second
	// aloneInDeck is how many faults of services in each deck of a long run have a round to themselves, to be timed.
	aloneInDeck = 3
	// A long run's deck has each fault of services several times, and not always the slow rolling restart.
	timesInDeck, decksPerRoll = 5, 3
)

// Run returns a report in Markdown. Broken promises fail the test.
func Run(t *testing.T, config Config) string {
	t.Logf("seed %d", config.Seed)
	s := newStage(t, rand.New(rand.NewPCG(config.Seed, 0)))
	l := startLoad(s, config)
	r := &report{config: config, began: time.Now(), rows: map[string]*row{}}
	l.awaitService(time.Now())
	enough := func() bool { return r.faults >= max(config.Faults, len(kinds())) && l.accepted() >= config.Tasks }
	for deck := 0; !enough() && !t.Failed(); deck++ {
		for _, round := range deal(s.random, deck, config.Faults > 0) {
			if !enough() && !t.Failed() {
				play(s, l, r, round)
			}
		}
	}
	l.stop()
	assert.Positive(t, l.answeredOverNATS.Load(), "no NATS call was answered")
	l.verifyTasks()
	s.awaitEmptyQueues()
	assert.Empty(t, r.slow, "recoveries of %v or more", maxRecovery)
	return r.markdown(l)
}

// deal puts each kind of fault into some round, and in a long run those of services into several. Faults share
// a round only if they hit different roles, so that some process of each role is always left to serve.
// Those of the model have one round to themselves, since what they cost would be taken for a slow recovery.
func deal(random *rand.Rand, deck int, long bool) [][]fault {
	var rounds [][]fault
	var ofServices, ofModel []fault
	for _, kind := range kinds() {
		switch {
		case kind.role == everything && deck%decksPerRoll != 0:
		case kind.role == brokers || kind.role == everything:
			rounds = append(rounds, []fault{kind})
		case kind.role == theModel:
			ofModel = append(ofModel, kind)
		default:
			ofServices = append(ofServices, kind)
		}
	}
	alone := [][]fault{ofModel}
	if long {
		first := deck * aloneInDeck % len(ofServices)
		ofServices = slices.Repeat(ofServices, timesInDeck)
		for _, kind := range ofServices[first : first+aloneInDeck] {
			alone = append(alone, []fault{kind.aimed(random)})
		}
		ofServices = slices.Delete(ofServices, first, first+aloneInDeck)
	}
	for _, kind := range ofServices {
		kind = kind.aimed(random)
		clashes := func(other fault) bool { return other.role == kind.role || other.role == everything }
		order := random.Perm(len(rounds))
		if free := slices.IndexFunc(order, func(i int) bool { return !slices.ContainsFunc(rounds[i], clashes) }); free >= 0 {
			rounds[order[free]] = append(rounds[order[free]], kind)
		} else {
			rounds = append(rounds, []fault{kind})
		}
	}
	rounds = append(rounds, alone...)
	random.Shuffle(len(rounds), func(i, j int) { rounds[i], rounds[j] = rounds[j], rounds[i] })
	for _, round := range rounds {
		random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
	}
	return rounds
}

// play strikes, waits until the mesh serves again without help, and only then brings the victims back.
func play(s *stage, l *load, r *report, round []fault) {
	s.aim()
	l.strict.Store(round[0].role == everything)
	l.awaitTraffic()
	began := time.Now()
	var heals []func()
	var names []string
	for _, f := range round {
		heals, names = append(heals, f.strike(s, f.role)), append(names, f.name)
	}
	l.awaitService(time.Now())
	recovery := time.Since(began)
	s.t.Logf("%s %q: %.1f s", began.Format(time.TimeOnly), names, recovery.Seconds())
	r.add(round, recovery)
	if r.config.Timed && recovery >= maxRecovery && slices.ContainsFunc(round, func(f fault) bool { return f.losesLeader }) {
		r.slow = append(r.slow, fmt.Sprintf("%q took %.1f s", names, recovery.Seconds()))
	}
	for _, heal := range heals {
		heal()
	}
	s.awaitWhole()
	whole := time.Since(began)
	l.awaitOperations(time.Now())
	s.t.Logf("all were back after %.1f s, and had caught up after %.1f s", whole.Seconds(), time.Since(began).Seconds())
	l.strict.Store(false)
}
