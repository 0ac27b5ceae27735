package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// storeAt stays with one broker, where a service would soon leave it.
func storeAt(t *testing.T, b *mesh.Member) (*task.Store, *registry.Catalog) {
	log := slog.New(slog.DiscardHandler)
	conn, err := broker.Connect(t.Context(), broker.Address{URL: "nats://" + b.Address}, t.Name(), log)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	catalog, err := registry.Watch(t.Context(), conn, log)
	require.NoError(t, err)
	t.Cleanup(catalog.Close)
	return task.NewStore(conn, catalog, log), catalog
}

func makeLeader(t *testing.T, m *mesh.Mesh, b *mesh.Member, streams ...string) {
	js := fixture.JetStreamOf(t, m)
	for _, name := range streams {
		mesh.Until(t, b.Name+" leads "+name, func() bool {
			stream, err := js.Stream(t.Context(), name)
			if err == nil && stream.CachedInfo().Cluster.Leader == b.Name {
				return true
			}
			_, _ = js.Conn().Request("$JS.API.STREAM.LEADER.STEPDOWN."+name, fmt.Appendf(nil, `{"placement": {"preferred": %q}}`, b.Name), time.Second)
			time.Sleep(200 * time.Millisecond) // Asking again at once would unseat the new leader.
			return false
		})
	}
}

// A leader that is cut off answers from its own copy for 10 s or more, and cannot know what the others store meanwhile.
func TestABrokerThatIsCutOffGivesNoAnswerAboutTasksOrModels(t *testing.T) {
	t.Parallel()
	c := mesh.NewCluster(t)
	c.AwaitHealthy()
	c.Push("tests/testdata/models/double")
	c.AwaitHealthy()
	lonely := c.Brokers[0]
	makeLeader(t, c.Mesh, lonely, wire.ModelsStream, wire.RecordsName("double"), wire.StreamName(infer.Tasks, "double"))
	store, catalog := storeAt(t, lonely)
	v, err := catalog.Resolve(t.Context(), "double", 0)
	require.NoError(t, err)
	input := tensor.Tensor{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{1, 4}, Data: make([]byte, 16)}
	submit := func(ctx context.Context, store *task.Store, key string) (task.Status, error) {
		return store.Submit(ctx, task.Submission{Version: v, Key: key, Request: infer.Request{Inputs: []tensor.Tensor{input}}})
	}
	old, err := submit(t.Context(), store, "old")
	require.NoError(t, err)
	found, err := store.Get(t.Context(), old.ID, 0, nil)
	require.NoError(t, err)
	require.Equal(t, task.Queued, found.State)
	majority, _ := storeAt(t, c.Brokers[1])

	for _, route := range c.Routes(lonely) {
		route.Cut()
	}
	const unheardOf = "double-aaaaaaaaaaaaaaaaaaaaaaaa"
	var asking sync.WaitGroup
	for name, ask := range map[string]func(context.Context) (any, error){
		"a known task":    func(ctx context.Context) (any, error) { return store.Get(ctx, old.ID, 0, nil) },
		"an unknown task": func(ctx context.Context) (any, error) { return store.Get(ctx, unheardOf, 0, nil) },
		"a repeat":        func(ctx context.Context) (any, error) { return submit(ctx, store, "old") },
		"a retry":         func(ctx context.Context) (any, error) { return store.Retry(ctx, old.ID) },
		"a listing":       func(ctx context.Context) (any, error) { return store.List(ctx, task.Query{}) },
		"a model":         func(ctx context.Context) (any, error) { return catalog.Model(ctx, "new") },
		"a version":       func(ctx context.Context) (any, error) { return catalog.Resolve(ctx, "double", 9) },
	} {
		asking.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			answer, err := ask(ctx)
			assert.True(t, infer.HasCode(err, infer.Unavailable), "%s: %v, %v", name, answer, err)
		})
	}
	asking.Wait()

	var accepted task.Status
	mesh.Until(t, "the others have elected leaders", func() bool {
		accepted, err = submit(t.Context(), majority, "new")
		return !infer.HasCode(err, infer.Unavailable)
	})
	require.NoError(t, err)
	for _, route := range c.Routes(lonely) {
		route.Mend()
	}
	mesh.Until(t, "the broker is back", func() bool {
		found, err = store.Get(t.Context(), accepted.ID, 0, nil)
		return !infer.HasCode(err, infer.Unavailable)
	})
	require.NoError(t, err)
	require.Equal(t, accepted, found.Status)
}
