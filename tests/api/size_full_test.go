//go:build full

package api

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const largestTensor = 256 << 20

// The tests here are not parallel, since each takes some GiB. In "chain" the tensor is input, intermediate and result.

func TestLargestTensors(t *testing.T) {
	for name, start := range map[string]func(*testing.T, string) *mesh.Mesh{
		"embedded broker": func(t *testing.T, dir string) *mesh.Mesh {
			return mesh.Up(t, dir, "--sync", "interval", "--direct", "off")
		},
		"stock server": upOnStockServer,
	} {
		t.Run(name, func(t *testing.T) {
			m := start(t, sizeModels(t))
			for _, api := range mesh.APINames() {
				t.Run(api, func(t *testing.T) { fixture.RequireScaled(t, m.For(t).API(api), "chain", largestTensor, 4) })
			}
			body, jsonSize := mesh.BinaryBody(fixture.CountingRow(largestTensor, 1))
			t.Run("task by HTTP", func(t *testing.T) {
				requireLargeResult(t, m.For(t), []byte(m.Post("/api/models/chain/tasks", string(body), wire.HeaderJSONSize, jsonSize).Body))
			})
			t.Run("task by NATS", func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), mesh.Patience)
				defer cancel()
				request := &nats.Msg{Subject: wire.SubmitPrefix + "chain", Data: body, Header: nats.Header{wire.HeaderJSONSize: {jsonSize}}}
				reply, err := mesh.Exchange(ctx, m.Connect(), request)
				require.NoError(t, err)
				requireLargeResult(t, m.For(t), reply.Data)
			})
			fixture.AwaitBucketsEmptied(t, fixture.JetStreamOf(t, m))
		})
	}
}

func requireLargeResult(t *testing.T, m *mesh.Mesh, accepted []byte) {
	t.Helper()
	var task struct{ ID string }
	require.NoError(t, json.Unmarshal(accepted, &task), "%s", accepted)
	require.NotEmpty(t, task.ID, "%s", accepted)
	result := m.Get("/api/tasks/" + task.ID + "/result?wait=4m&binary=true")
	require.Equal(t, 200, result.Status, "%.300s", result.Body)
	require.True(t, strings.HasSuffix(result.Body, string(fixture.CountingRow(largestTensor, 4))), "the result is another")
}

func TestLargerTensorsNeedALargerLimit(t *testing.T) {
	const size = 600 << 20 // Two of these exceed a bucket as it is made.
	m := mesh.Up(t, sizeModels(t), "--sync", "interval", "--max-request-size", "601MiB")
	fixture.RequireScaled(t, m.API("HTTP"), "chain", size, 4)

	m.Gateway()
	_, err := m.API("gRPC").Call(t.Context(), "chain", bytes.Repeat([]byte{0}, largestTensor+2<<20))
	require.ErrorContains(t, err, "larger than max")
}
