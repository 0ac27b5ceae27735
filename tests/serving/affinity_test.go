package serving

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/standin"
)

type chatMessage struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// conversation remembers which engine has answered each of its turns.
type conversation struct {
	messages []chatMessage
	engines  []int
}

// converse runs the next turn of all conversations at once. Those with an even index stream.
func converse(t *testing.T, gateway *mesh.Mesh, conversations []conversation, say func(i int) string) {
	answers := make([]mesh.Answer, len(conversations))
	var turns sync.WaitGroup
	for i := range conversations {
		c := &conversations[i]
		c.messages = append(c.messages, chatMessage{"user", say(i)})
		body, err := json.Marshal(map[string]any{"messages": c.messages})
		require.NoError(t, err)
		accept := []string{"text/event-stream", "application/json"}[i%2]
		turns.Go(func() { answers[i] = gateway.Post("/api/models/llm/predict", string(body), "Accept", accept) })
	}
	turns.Wait()
	for i, answer := range answers {
		c, engine := &conversations[i], standin.PID(t, answer.Body)
		c.messages, c.engines = append(c.messages, chatMessage{"assistant", fmt.Sprint("from ", engine)}), append(c.engines, engine)
	}
}

// TestConversationsStayWithTheirReplicas runs alone, since a replica that is starved of CPU is not waited for.
func TestConversationsStayWithTheirReplicas(t *testing.T) {
	const replicas, count, turns = 3, 30, 5
	m := mesh.New(t)
	m.Push(mesh.Folder(t, map[string]string{"llm/model.yaml": standin.Config(t, "--slots", "32", "--tokens", "3", "--pace", "20ms")}))
	var gateways []*mesh.Mesh
	for range 2 {
		m.Gateway()
		gateways = append(gateways, m.For(t))
	}
	for range replicas {
		m.Replica("model", "llm")
	}

	// firstFollower is the first turn that can tell its conversation from the others.
	run := func(t *testing.T, firstFollower int, say func(turn, i int) string) {
		conversations := make([]conversation, count)
		for i := range conversations {
			conversations[i].messages = []chatMessage{{"system", "You are " + t.Name()}, {"user", "An example"}, {"assistant", "Its answer"}}
		}
		for turn := range turns { // At first, neither gateway has called the model.
			converse(t, gateways[turn%2], conversations, func(i int) string { return say(turn, i) })
		}
		stayed, load := 0, map[int]int{}
		for _, c := range conversations {
			load[c.engines[turns-1]]++
			for turn := firstFollower; turn < turns; turn++ {
				if c.engines[turn] == c.engines[turn-1] {
					stayed++
				}
			}
		}
		later, shares := count*(turns-firstFollower), slices.Sorted(maps.Values(load))
		t.Logf("%d of %d later turns stayed, and the replicas have %v conversations", stayed, later, shares)
		require.GreaterOrEqual(t, stayed, later*9/10)
		require.Len(t, shares, replicas)
		require.LessOrEqual(t, shares[replicas-1], count*3/4)
	}
	t.Run("with one system prompt", func(t *testing.T) {
		run(t, 1, func(turn, i int) string { return fmt.Sprintf("Question %d of user %d", turn, i) })
	})
	t.Run("with one first turn", func(t *testing.T) {
		run(t, 2, func(turn, i int) string { return fmt.Sprint("Hello ", turn*i) })
	})
}
