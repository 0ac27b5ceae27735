package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
	"github.com/jetinfer/jetinfer/tests/internal/standin"
)

func chatBody(model, content, more string) string {
	return fmt.Sprintf(`{"model": %q, "messages": [{"role": "user", "content": %q}]%s}`, model, content, more)
}

func TestChatRoutes(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"llm/model.yaml":   standin.Config(t, "--slots", "2"),
		"hasty/model.yaml": "queue: {timeout: 2s}",
		"hasty/model.py":   mesh.Read(t, "tests/testdata/chat/parrot/model.py"),
	}
	for _, name := range []string{"agent", "brief", "parrot", "viewer"} {
		files[name+"/model.py"] = mesh.Read(t, "tests/testdata/chat/"+name+"/model.py")
	}
	m := mesh.Up(t, mesh.Folder(t, files), "--keys", fixture.KeysFile(t, fixture.UsualKeys()))
	shop, admin := fixture.Bearer("shop"), fixture.Bearer("admin")

	fixture.ShareMesh(t, m, "OpenAI's client", func(t *testing.T, m *mesh.Mesh) {
		require.Contains(t, pyclient.Run(t, clientScript("openai_chat.py"), m.HTTP, fixture.KeyOf("shop")), "passed")
	})

	fixture.ShareMesh(t, m, "Anthropic's header, events and errors", func(t *testing.T, m *mesh.Mesh) {
		post := func(content, more string) mesh.Answer {
			return m.Post("/v1/messages?beta=true", chatBody("llm", content, more), "X-Api-Key", fixture.KeyOf("shop"))
		}
		require.Regexp(t, `^pid=\d+ 1$`, gjson.Get(post("tokens=2", "").Body, "content.0.text").Str)
		require.Regexp(t, `(?s)^event: message_start\ndata: .*event: message_stop\ndata: [^\n]+\n\n$`, post("hi", `, "stream": true`).Body)
		require.Regexp(t, `event: error\ndata: .*failed as asked.*"type":"error"}\n\n$`, post("fail-after=1", `, "stream": true`).Body)
		require.JSONEq(t, `["error", "not_found_error", "refused; as asked"]`, gjson.Get(post("status=404", "").Body, "[type,error.type,error.message]").Raw)
		wrong := m.Post("/v1/messages", chatBody("llm", "hi", ""), "X-Api-Key", "wrong")
		require.Equal(t, http.StatusUnauthorized, wrong.Status)
		require.Equal(t, "authentication_error", gjson.Get(wrong.Body, "error.type").Str)
	})

	fixture.ShareMesh(t, m, "an answer that flows outlasts the timeout, though it is not streamed", func(t *testing.T, m *mesh.Mesh) {
		words := strings.Repeat("on ", 22)
		answer := m.Post("/v1/chat/completions", chatBody("hasty", words, `, "pause": 0.1`), shop...)
		require.Equal(t, words, gjson.Get(answer.Body, "choices.0.message.content").Str, answer.Body)
	})

	fixture.ShareMesh(t, m, "answers are as documented", func(t *testing.T, m *mesh.Mesh) {
		document, err := openapi3.NewLoader().LoadFromData([]byte(m.Get("/openapi.json").Body))
		require.NoError(t, err)
		operation := document.Paths.Find("/v1/chat/completions").Post
		for _, model := range []string{"llm", "parrot"} {
			body := chatBody(model, "hi", `, "top_k": 1`)
			requireFits(t, operation.RequestBody.Value.Content, body, model)
			requireFits(t, operation.Responses.Status(200).Value.Content, m.Post("/v1/chat/completions", body, shop...).Body, model)
		}
		requireFits(t, operation.Responses.Default().Value.Content, m.Post("/v1/chat/completions", chatBody("llm", "status=400", ""), shop...).Body, "an error")
		ranking := m.Post("/v2/rerank", `{"model": "llm", "query": "q", "documents": ["a", "abc"]}`, shop...)
		require.JSONEq(t, "[1, 0]", gjson.Get(ranking.Body, "results.#.index").Raw, ranking.Body)
	})

	fixture.ShareMesh(t, m, "a stream that ends early is counted too", func(t *testing.T, m *mesh.Mesh) {
		m.Post("/v1/chat/completions", chatBody("llm", "fail-after=2", `, "stream": true, "tools": [{"function": {"name": "four"}}]`), admin...)
		mesh.Until(t, "the counts of its prompt and its tool call", func() bool {
			scraped := m.Do(http.MethodGet, "/metrics", "", admin...).Body
			return strings.Contains(scraped, `jetinfer_input_tokens_total{key="admin",model="llm"} 5`+"\n") &&
				strings.Contains(scraped, `jetinfer_output_tokens_total{key="admin",model="llm"} 3`+"\n")
		})
	})

	fixture.ShareMesh(t, m, "tokens are counted for each model and key, on every API", func(t *testing.T, m *mesh.Mesh) {
		lab := fixture.Bearer("lab")
		for _, model := range []string{"llm", "parrot"} {
			const question = `{"messages": [{"role": "user", "content": "count to tokens=3"}]}`
			m.Post("/v1/chat/completions", chatBody(model, "count to tokens=3", `, "stream": true`), lab...)
			m.Post("/api/models/"+model+"/predict", question, lab...)
			m.Post("/api/models/"+model+"/tasks", question, lab...)
		}
		for _, model := range []string{"llm", "parrot"} {
			var scraped string
			mesh.Until(t, "the counts of "+model, func() bool {
				scraped = m.Do(http.MethodGet, "/metrics", "", admin...).Body
				return strings.Contains(scraped, `jetinfer_output_tokens_total{key="lab",model="`+model+`"} 9`+"\n")
			})
			require.Contains(t, scraped, `jetinfer_input_tokens_total{key="lab",model="`+model+`"} 9`+"\n")
			require.Contains(t, scraped, `jetinfer_time_to_first_token_seconds_count{model="`+model+`"}`)
			require.Contains(t, scraped, `jetinfer_time_per_output_token_seconds_count{model="`+model+`"}`)
		}
		printed, _ := mesh.Run(t, "status", "--nats", fixture.WithUser(m.NATS, fixture.KeyOf("admin")))
		require.Regexp(t, `(?s)TOKENS +IN +OUT.*\nllm .*\n  lab +9 +9\n.*parrot .*\n  lab +9 +9\n`, printed)
	})
}
