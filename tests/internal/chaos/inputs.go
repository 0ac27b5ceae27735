package chaos

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// A row that starts with one of these has echo raise, hang, or call a service that may be down.
const raises, hangs, needsService = -1, -2, -3

const (
	badInputs = 30
	// outageTime is how long the service is down, and outageTasks how many tasks meet that.
	outageTime  = 10 * time.Second
	outageTasks = 10
)

func bodyOf(first int) string { return fmt.Sprintf(`{"x": [[%d, 1]]}`, first) }

// client is for faults of the model, in whose rounds all gateways live.
func (s *stage) client() *mesh.Mesh { return s.services[gateways][0].client.Load() }

// raise creates a file that steers echo, and returns the function that removes it.
func (s *stage) raise(name string) (lower func()) {
	mesh.Write(s.t, s.control, map[string]string{name: ""})
	return func() { require.NoError(s.t, os.Remove(filepath.Join(s.control, name))) }
}

func sendBadInputs(s *stage, _ role) func() {
	var answers []<-chan mesh.Answer
	for range badInputs {
		answers = append(answers, s.client().Send(echo, bodyOf(raises)))
	}
	return func() {
		for _, answer := range answers {
			mesh.RequireError(s.t, <-answer, http.StatusInternalServerError, "model_failed", "a bad input")
		}
	}
}

// hangRequest ends the hang only once all other callers have been served.
func hangRequest(s *stage, _ role) func() {
	release := s.raise("hang")
	answer := s.client().Send(echo, bodyOf(hangs))
	return func() {
		release()
		// A request that has held up others runs last. Without a lull, that is after a quarter of its four minutes.
		s.lull.Lock()
		defer s.lull.Unlock()
		require.Equal(s.t, http.StatusOK, (<-answer).Status, "the request that hung")
	}
}

func stopDependency(s *stage, _ role) func() {
	// The outage ends by itself, since mending the round's other faults can outlast a task's attempts.
	s.raise("outage")
	restarted := make(chan error, 1)
	time.AfterFunc(outageTime, func() { restarted <- os.Remove(filepath.Join(s.control, "outage")) })
	var ids []string
	for range outageTasks {
		answer := s.client().Post("/api/models/"+echo+"/tasks", bodyOf(needsService))
		ids = append(ids, mesh.Decode[task.Status](s.t, answer).ID)
	}
	return func() {
		require.NoError(s.t, <-restarted)
		for _, id := range ids {
			answer := s.client().Get("/api/tasks/" + id + "/result?wait=80s")
			require.Equal(s.t, http.StatusOK, answer.Status, answer.Body)
		}
	}
}
