//go:build bench

package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const serviceTime = 20 * time.Millisecond

// TestScaling adds replica processes of a model that sleeps, each with a caller, and then a slow one.
func TestScaling(t *testing.T) {
	s, dir := readSettings(t), t.TempDir()
	mesh.AddSleeper(t, dir, "sleeper", serviceTime)
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	var mu sync.Mutex
	answers := map[int]int{}
	count := func(answer []byte) error {
		var body struct {
			Outputs struct{ Y, Replica json.RawMessage }
		}
		var replica [1]int
		if json.Unmarshal(answer, &body) != nil || string(body.Outputs.Y) != "[[7]]" || json.Unmarshal(body.Outputs.Replica, &replica) != nil {
			return errors.New("want y to be [[7]]")
		}
		mu.Lock()
		defer mu.Unlock()
		answers[replica[0]]++
		return nil
	}
	sleeper := target{url: m.HTTP + "/api/models/sleeper/predict", contentType: jsonType, samples: []*sample{{body: []byte(`{"x": [[7]]}`), check: count, every: true}}}
	measure := func(callers int) figures {
		client, rounds := newClient(callers), make([]figures, s.rounds+1)
		defer client.CloseIdleConnections()
		for i := range rounds {
			var err error
			rounds[i], err = sleeper.load(t.Context(), client, callers, s.length)
			require.NoError(t, err)
		}
		return medians(rounds[1:])
	}

	var replicas []*mesh.Process
	var rows [][]string
	var single float64
	for _, n := range []int{1, 2, 4, 8} {
		progress("%d replicas", n)
		for len(replicas) < n {
			replicas = append(replicas, m.Replica("model", "sleeper"))
		}
		got := measure(n)
		if n == 1 {
			single = got.rate
		}
		rows = append(rows, []string{
			fmt.Sprint(n), fmt.Sprintf("%.1f", got.rate), fmt.Sprintf("%.1f%%", 100*got.rate/single/float64(n)),
			milliseconds(got.p50), milliseconds(got.p99), fmt.Sprintf("%.2f×", got.p99.Seconds()/serviceTime.Seconds()),
		})
	}
	fmt.Println(describeMachine())
	printTable([]string{"Replicas and callers", "Requests/s", "Of linear", "p50 ms", "p99 ms", "p99 against the service time"}, rows)

	for _, replica := range replicas[3:] {
		replica.Stop()
	}
	slow := m.Start("SLEEPER_FACTOR=4", "model", "sleeper")
	slow.Await(`msg=serving`)
	clear(answers)
	measure(8)
	others := 0
	for _, replica := range replicas[:3] {
		others += answers[replica.PID()]
	}
	fmt.Printf("Beside three others and with 8 callers, a replica at a quarter of their speed took %.3f of the share of each.\n",
		3*float64(answers[slow.PID()])/float64(others))
}
