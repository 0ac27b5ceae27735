package registry_test

import (
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
)

func modelOfPush(name string, push int) *spec.Model {
	return &spec.Model{Name: name, Versions: []*spec.Version{{Model: name, Number: 1, Revision: fmt.Sprint(name, "-", push), Entry: strconv.Itoa(push)}}}
}

func setActive(records map[string]registry.Record, push int, names ...string) {
	for _, name := range names {
		record := records[name]
		record.Active = modelOfPush(name, push)
		records[name] = record
	}
}

func TestACatalogNeverShowsAPartOfAPush(t *testing.T) {
	const pushes = 200
	conn, names := brokertest.Start(t).Conn, []string{"a", "b.c", "d", "e", "f"}
	store, err := registry.Open(t.Context(), conn)
	require.NoError(t, err)
	records := map[string]registry.Record{}
	setActive(records, 0, names...)
	require.NoError(t, store.PutAll(t.Context(), records))

	var watching sync.WaitGroup
	defer watching.Wait()
	watch := func() {
		catalog, err := registry.Watch(t.Context(), conn, slog.New(slog.DiscardHandler))
		if !assert.NoError(t, err) {
			return
		}
		defer catalog.Close()
		for {
			seen, outdated := catalog.Records()
			push := seen["a"].Active.Latest().Entry
			for _, name := range names {
				assert.Equal(t, push, seen[name].Active.Latest().Entry, name)
			}
			if push == strconv.Itoa(pushes) {
				return
			}
			select {
			case <-outdated:
			case <-time.After(time.Minute):
				t.Errorf("the catalog has stopped at push %s", push)
				return
			}
		}
	}
	for push := 1; push <= pushes; push++ {
		if push%40 == 1 {
			watching.Go(watch)
		}
		// Staging replaces an entry of the last batch, which a watcher that is behind then never gets.
		staged := records["b.c"]
		staged.Staged = modelOfPush("b.c", push)
		records["b.c"], err = store.Put(t.Context(), "b.c", staged)
		assert.NoError(t, err)
		setActive(records, push, names...)
		assert.NoError(t, store.PutAll(t.Context(), records))
	}
}

func TestAnOvertakenPushChangesNoModel(t *testing.T) {
	store, err := registry.Open(t.Context(), brokertest.Start(t).Conn)
	require.NoError(t, err)
	records := map[string]registry.Record{}
	setActive(records, 1, "a", "b")
	require.NoError(t, store.PutAll(t.Context(), records))
	_, err = store.Put(t.Context(), "b", records["b"])
	require.NoError(t, err)

	setActive(records, 2, "a", "b")
	err = store.PutAll(t.Context(), records)
	require.ErrorIs(t, err, registry.ErrChanged)
	require.ErrorContains(t, err, `"b"`)
	stored, err := store.Get(t.Context(), "a")
	require.NoError(t, err)
	require.Equal(t, "a-1", stored.Active.Latest().Revision)
}
