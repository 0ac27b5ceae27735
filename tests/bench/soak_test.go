//go:build bench

package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	soakCallers = 48
	// Of so many requests, a client connects anew after one, one is given up, and one goes through a bucket.
	reconnectEvery = 500
	leaveEvery     = 97
	largeEvery     = 4999
)

// TestSoak compares a mesh at rest after a fifth of BENCH_REQUESTS, a million, with the same mesh after all.
func TestSoak(t *testing.T) {
	total, dir := setting(t, "BENCH_REQUESTS", 1_000_000), t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "noop"), os.DirFS(mesh.Path("tests/testdata/models/noop"))))
	mesh.AddSleeper(t, dir, "wide", 0)
	mesh.Write(t, dir, map[string]string{"chain/model.yaml": "inputs: [{name: x, datatype: FP32, shape: [-1, 4]}]\n" +
		"steps: {a: {model: noop, inputs: {x: x}}}\noutputs: [{name: y, from: a.y}]"})
	ports := t.TempDir()
	config := mesh.Folder(t, map[string]string{"nats.conf": fmt.Sprintf("http: \"127.0.0.1:-1\"\nports_file_dir: %q", ports)})
	m := mesh.New(t, "--config", filepath.Join(config, "nats.conf"))
	var addresses struct{ Monitoring []string }
	mesh.Until(t, "the broker has written its ports", func() bool {
		content, _ := os.ReadFile(filepath.Join(ports, fmt.Sprintf("jetinfer_%d.ports", m.Broker.PID())))
		return json.Unmarshal(content, &addresses) == nil
	})
	monitor := addresses.Monitoring[0]
	m.Push(dir)
	processes := []named{{"Broker", m.Broker}, {"Gateway", m.Gateway()}, {"Models", m.Start("model")}, {"Ensemble", m.Replica("ensemble", "chain")}}
	processes[2].AwaitNth(2, `msg=serving`)

	began := time.Now()
	left := soak(t, m, total/5)
	early := atRest(t, m, monitor, processes)
	left += soak(t, m, total-total/5)
	printRatios([]string{"At rest, after so many requests", fmt.Sprint(total / 5), fmt.Sprint(total)}, early, atRest(t, m, monitor, processes))
	fmt.Printf("%s. %d callers left before their answer. It took %v.\n", describeMachine(), left, time.Since(began).Round(time.Second))
}

type named struct {
	name string
	*mesh.Process
}

func soak(t *testing.T, m *mesh.Mesh, requests int) int64 {
	progress("%d requests", requests)
	var next, left atomic.Int64
	session := func(ctx context.Context, name string) error {
		api, err := m.Dial(name)
		if err != nil {
			return err
		}
		defer api.Close()
		for range reconnectEvery {
			n := next.Add(1)
			if n > int64(requests) {
				break
			}
			model, x, patience := "noop", fmt.Appendf(nil, "%016d", n), mesh.Patience
			if n%largeEvery == 0 {
				model, x = "wide", bytes.Repeat(x, 80<<10)
			} else if n%5 == 0 {
				model = "chain"
			}
			leaves := n%leaveEvery == 0 || n%(3*largeEvery) == 0
			if leaves {
				patience = time.Duration(n%40) * 200 * time.Microsecond
			}
			calling, leave := context.WithCancel(ctx)
			timer := time.AfterFunc(patience, leave)
			y, err := api.Call(calling, model, x)
			timer.Stop()
			leave()
			if err != nil && leaves {
				left.Add(1)
			} else if err != nil || !bytes.Equal(x, y) {
				return errors.Join(fmt.Errorf("request %d to %s by %s: got %.20q", n, model, name, y), err)
			}
		}
		return nil
	}
	callers, ctx := errgroup.WithContext(t.Context())
	for i := range soakCallers {
		callers.Go(func() (err error) {
			for err == nil && next.Load() < int64(requests) {
				err = session(ctx, mesh.APINames()[i%3])
			}
			return err
		})
	}
	require.NoError(t, callers.Wait())
	return left.Load()
}

func atRest(t *testing.T, m *mesh.Mesh, monitor string, processes []named) (readings []reading) {
	time.Sleep(5 * time.Second) // Withdrawn calls are remembered for two.
	for _, p := range processes {
		readings = append(readings, reading{p.name + ", resident memory", "%.1f MiB", residentMiB(t, p.Process)})
	}
	metrics := m.Get("/metrics").Body
	response, err := http.Get(monitor + "/varz")
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	var broker struct{ Subscriptions, Connections float64 }
	require.NoError(t, json.Unmarshal(body, &broker))

	conn := m.Connect()
	defer conn.Close()
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	var consumers, stored float64
	streams := js.ListStreams(t.Context())
	for stream := range streams.Info() {
		consumers += float64(stream.State.Consumers)
		if stream.Config.Storage == jetstream.MemoryStorage && wire.IsOwn(stream.Config.Name) {
			stored += float64(stream.State.Msgs)
		}
	}
	require.NoError(t, streams.Err())
	assert.Zero(t, stored, "requests or stored objects stayed behind")
	return append(readings,
		reading{"Gateway, heap goal", "%.1f MiB", numberIn(t, metrics, `\ngo_memstats_next_gc_bytes (\S+)`) / (1 << 20)},
		reading{"Gateway, goroutines", "%.0f", numberIn(t, metrics, `\ngo_goroutines (\S+)`)},
		reading{"Gateway, open files", "%.0f", numberIn(t, metrics, `\nprocess_open_fds (\S+)`)},
		reading{"Broker, connections", "%.0f", broker.Connections},
		reading{"Broker, subscriptions", "%.0f", broker.Subscriptions},
		reading{"Broker, consumers", "%.0f", consumers},
		reading{"Broker, live requests and pieces of stored objects", "%.0f", stored})
}
