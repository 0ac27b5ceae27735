package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// doubling is a task of the model double, whose input is a row of width times x.
type doubling struct {
	id       string
	x, width int
}

func rowOf(x, width int) string {
	return "[[" + strings.TrimSuffix(strings.Repeat(fmt.Sprint(x, ","), width), ",") + "]]"
}

func postDouble(m *mesh.Mesh, query string, x, width int) mesh.Answer {
	return fixture.TaskPost(m, "double?"+query, `{"x": `+rowOf(x, width)+`}`)
}

// submitDoubles submits n small tasks, at each priority in turn.
func submitDoubles(t *testing.T, m *mesh.Mesh, n int) (tasks []doubling) {
	t.Helper()
	for x := range n {
		answer := postDouble(m, "priority="+[]string{"normal", "high", "low"}[x%3], x, 1)
		tasks = append(tasks, doubling{mesh.Decode[task.Status](t, answer).ID, x, 1})
	}
	return tasks
}

func requireDoubled(t *testing.T, m *mesh.Mesh, tasks []doubling) {
	t.Helper()
	for _, d := range tasks {
		status := fixture.TaskFinal(t, m, d.id)
		require.Equal(t, task.Succeeded, status.State, "%+v", status)
		var answer mesh.Answer
		mesh.Until(t, "the result can be read", func() bool {
			answer = m.Get("/api/tasks/" + d.id + "/result")
			return answer.Status != http.StatusServiceUnavailable
		})
		require.True(t, strings.Contains(answer.Body, `"y":`+rowOf(2*d.x, d.width)), "task %s gave %.300s", d.id, answer.Body)
	}
}

// startDoubling counts a wrong answer as a failure.
func startDoubling(t *testing.T, m *mesh.Mesh) *mesh.Traffic {
	var sent atomic.Int64
	return mesh.StartTraffic(t, 4, func() mesh.Answer {
		x := int(sent.Add(1))
		answer := m.Predict("double", fixture.RowOf(x))
		if !strings.Contains(answer.Body, `"y":`+rowOf(2*x, 1)) {
			return mesh.Answer{Body: fmt.Sprintf("got %s for %d", answer.Body, x)}
		}
		return answer
	})
}

// awaitServing waits out the refusals that follow an outage.
func awaitServing(t *testing.T, m *mesh.Mesh) {
	t.Helper()
	mesh.Becomes(t, "double answers", func() int { return m.Predict("double", fixture.RowOf(1)).Status },
		http.StatusOK, http.StatusServiceUnavailable, http.StatusGatewayTimeout)
}

// requireEveryPath calls double in each way that takes another path through the broker.
func requireEveryPath(t *testing.T, m *mesh.Mesh) {
	t.Helper()
	direct, err := m.Connect().SubscribeSync(wire.DirectSubject("*", 1))
	require.NoError(t, err)
	traffic := startDoubling(t, m)
	_, err = direct.NextMsg(mesh.Patience)
	require.NoError(t, err, "no request took the direct lane")
	require.NoError(t, direct.Unsubscribe())
	traffic.Await(10)
	require.Empty(t, traffic.Stop())
	fixture.RequireRow(t, m.Predict("double?priority=high", fixture.RowOf(3)), 6)

	for _, name := range mesh.APINames() {
		for _, size := range []int{256 << 10, 3 << 20} {
			fixture.RequireScaled(t, m.API(name), "double", size, 2)
		}
	}
	tasks := submitDoubles(t, m, 3)
	for _, width := range []int{250_000, 400_000} { // The first nearly fills a message, and the second needs a bucket.
		tasks = append(tasks, doubling{mesh.Decode[task.Status](t, postDouble(m, "", 1, width)).ID, 1, width})
	}
	requireDoubled(t, m, tasks)
}
