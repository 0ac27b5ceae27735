package api

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

// spelled streams from a model, and gives each response's text and then the error's code, if any.
func spelled(t *testing.T, m *mesh.Mesh, model string, inputs map[string]any) (seen []string) {
	for result, err := range (&client.Client{URL: m.HTTP}).Stream(t.Context(), model, inputs, nil) {
		if err != nil {
			var failure *client.Error
			require.ErrorAs(t, err, &failure)
			return append(seen, failure.Code)
		}
		var value any
		require.NoError(t, result.Output("output", &value))
		seen = append(seen, strings.Trim(fmt.Sprint(value), "[]"))
	}
	return seen
}

func awaitMark(t *testing.T, marks, name string) {
	mesh.Until(t, "the model has marked "+name, func() bool {
		_, err := os.Stat(filepath.Join(marks, name))
		return err == nil
	})
}

func TestGenerators(t *testing.T) {
	t.Parallel()
	ensemble := func(step string) string {
		return "inputs: [{name: text, datatype: BYTES, shape: [-1]}, {name: pause, datatype: FP64, shape: [-1], optional: true}]\n" +
			"steps: {s: {inputs: {text: text, pause: pause}, " + step + "}}\noutputs: [{name: output, from: s.output}]\n"
	}
	const brief, patient = "queue: {timeout: 2s}", "queue: {timeout: 1h}"
	source := mesh.Read(t, "tests/testdata/routes/spell.py")
	m := mesh.Up(t, mesh.Folder(t, map[string]string{
		"spell/model.py": source, "fragile/model.py": source, "hasty/model.py": source, "hasty/model.yaml": brief,
		"threaded/model.py": source, "threaded/model.yaml": "concurrency: 2\n" + patient, "spell/model.yaml": patient,
		"whole/model.yaml": ensemble("model: spell"), "pieces/model.yaml": ensemble("model: hasty, stream: true") + brief,
	}))
	const body = `{"text": "abc"}`

	fixture.ShareMesh(t, m, "each API streams or gathers", func(t *testing.T, m *mesh.Mesh) {
		require.Equal(t, []string{"a", "b", "c"}, spelled(t, m, "spell", map[string]any{"text": "abc"}))
		require.Equal(t, []string{"abc"}, spelled(t, m, "whole", map[string]any{"text": "abc"}))
		require.Equal(t, "abc", mesh.Output[string](t, m.Predict("spell", body), "output"))
		require.Contains(t, m.Post("/v2/models/spell/generate", body).Body, `"output":"abc"`)
		require.Equal(t, 3, strings.Count(m.Post("/v2/models/spell/generate_stream", body).Body, `"output"`))
		for _, model := range []string{"spell", "whole"} {
			id := mesh.Decode[struct{ ID string }](t, m.Post("/api/models/"+model+"/tasks", body)).ID
			require.Contains(t, m.Get("/api/tasks/"+id+"/result?wait=5m").Body, `"abc"`)
		}

		require.Contains(t, pyclient.Run(t, clientScript("generator_grpc.py"), m.GRPC), "passed")

		lines, _ := m.Run("infer", "spell", "text=abc")
		require.Equal(t, 3, strings.Count(lines, `"output"`), lines)
		lines, _ = m.Run("infer", "spell", "text=abc", "--no-stream")
		require.Contains(t, lines, `"abc"`)

		conn := m.Connect()
		require.Equal(t, "abc", mesh.Output[string](t, fixture.AskNATS(conn, "spell", body), "output"))
		inbox, err := conn.SubscribeSync(conn.NewInbox())
		require.NoError(t, err)
		require.NoError(t, conn.PublishMsg(&nats.Msg{
			Subject: "jetinfer.infer.spell", Reply: inbox.Subject, Data: []byte(body), Header: nats.Header{"Jetinfer-Stream": {"true"}},
		}))
		for _, want := range []string{`"output":"a"`, `"output":"b"`, `"output":"c"`, "Jetinfer-Final"} {
			msg, err := inbox.NextMsg(mesh.Patience)
			require.NoError(t, err)
			require.Contains(t, fmt.Sprint(msg.Header, string(msg.Data)), want)
		}
	})

	fixture.ShareMesh(t, m, "a stream outlasts the queue's timeout, through an ensemble too", func(t *testing.T, m *mesh.Mesh) {
		text := strings.Repeat("a", 30)
		require.Equal(t, strings.Split(text, ""), spelled(t, m, "pieces", map[string]any{"text": text, "pause": 0.1}))
	})

	fixture.ShareMesh(t, m, "a stream runs again only until it has delivered", func(t *testing.T, m *mesh.Mesh) {
		crashAt := func(letter int) []string {
			return spelled(t, m, "fragile", map[string]any{"text": "abc", "crash_at": letter, "marks": t.TempDir()})
		}
		require.Equal(t, []string{"a", "b", "c"}, crashAt(0))
		require.Equal(t, []string{"a", "model_crashed"}, crashAt(1))
	})

	for _, model := range []string{"spell", "threaded"} {
		fixture.ShareMesh(t, m, "a gathered call stops when its caller leaves: "+model, func(t *testing.T, m *mesh.Mesh) {
			marks := t.TempDir()
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			inputs := map[string]any{"text": strings.Repeat("a", 1<<16), "pause": 0.02, "marks": marks}
			go func() { _, _ = (&client.Client{URL: m.HTTP}).Predict(ctx, model, inputs, nil) }()
			awaitMark(t, marks, "began")
			leave()
			awaitMark(t, marks, "stopped")
		})
	}
}
