package access

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// guardedMesh is `up` with keys. Its NATS has no credentials in it.
type guardedMesh struct {
	*mesh.Mesh
	keys string
	// refuser is a web server that answers 500, for lookups and webhooks.
	refuser string
}

func TestAccess(t *testing.T) {
	t.Parallel()
	refuser := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.URL.String()+r.Header.Get("Authorization"), http.StatusInternalServerError)
	}))
	t.Cleanup(refuser.Close)
	dir, keys := fixture.DoubleModel(t, "batch: false"), fixture.KeysFile(t, fixture.UsualKeys())
	for _, file := range []string{"teller/model.py", "teller/model.yaml", "ticks/model.py", "ticks/model.yaml"} {
		mesh.Write(t, dir, map[string]string{file: mesh.Read(t, "tests/testdata/access/"+file)})
	}
	mesh.Write(t, dir, map[string]string{"features/model.yaml": `
runtime: preprocess
op: http
outputs: [{name: age, datatype: FP32, shape: [-1]}]
with: {url: "` + refuser.URL + `/{key}", headers: {Authorization: "${JETINFER_FEATURES}"}, retries: 0}`})
	up := mesh.Start(t, "JETINFER_FEATURES="+fixture.Canary, "JETINFER_KEYS="+keys, "NATS_PASSWORD="+fixture.Canary, "JETINFER_NATS_CREDS=/"+fixture.Canary,
		"JETINFER_WEBHOOK_SECRET=whsec_"+base64.StdEncoding.EncodeToString([]byte(strings.Repeat(fixture.Canary, 5))),
		"up", dir, "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--grpc=off", "--sync=interval", "--data", t.TempDir(), "--log-level=debug",
		"--webhook-host", strings.TrimPrefix(refuser.URL, "http://"))
	up.Await(`(?s)jetinfer is ready.*Bearer \$KEY`)
	m := mesh.At(t, up.Await(`NATS +(\S+)\n`))
	m.Broker, m.HTTP = up, up.Await(`HTTP +(\S+)\n`)
	t.Cleanup(func() {
		up.Stop()
		assert.NotRegexp(t, fixture.Canary+`|Y2FuYXJ5|jk_`, up.Output())
	})
	for name, test := range map[string]func(guardedMesh, *testing.T){
		"routes":     guardedMesh.guardsRoutes,
		"schemas":    guardedMesh.describesModelsOnlyToAKey,
		"rate":       guardedMesh.limitsTheRate,
		"tasks":      guardedMesh.keepsTasksApart,
		"reload":     guardedMesh.followsTheKeysFile,
		"secrets":    guardedMesh.failsDiscreetly,
		"nats":       guardedMesh.confinesNATSClients,
		"nats tasks": guardedMesh.keepsNATSTasksApart,
		"nats names": guardedMesh.provesAClientsName,
		"replies":    guardedMesh.ignoresReservedReplySubjects,
		"window":     guardedMesh.letsAClientPaceAStream,
		"commands":   guardedMesh.takesCommandsFromOperators,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(guardedMesh{m.For(t), keys, refuser.URL}, t)
		})
	}
}

func (m guardedMesh) get(name, path string) mesh.Answer {
	return m.Do(http.MethodGet, path, "", fixture.Bearer(name)...)
}

func (m guardedMesh) guardsRoutes(t *testing.T) {
	open := []string{"/v2/health/live", "/v2/health/ready", "/openapi.json", "/", "/assets/{file}"}
	forOperators := regexp.MustCompile(`^/metrics|/(stats|shadow|load|unload)$|^/api/(queues|replicas|gpus|history)`)
	// The other tests need their models to stay loaded.
	fill := strings.NewReplacer("{name}/unload", "none/unload", "{name}", "double", "{version}", "1", "{id}", "none", "{file}", "main.js")
	paths := mesh.Decode[struct{ Paths map[string]map[string]any }](t, m.Get("/openapi.json")).Paths
	require.Greater(t, len(paths), 30)
	for _, path := range open {
		require.Equal(t, http.StatusOK, m.Get(fill.Replace(path)).Status, path)
		delete(paths, path)
	}
	for path, operations := range paths {
		for method := range operations {
			call := func(headers ...string) mesh.Answer {
				return m.Do(strings.ToUpper(method), fill.Replace(path)+"?model=double", "", headers...)
			}
			for _, refused := range []mesh.Answer{call(), call(fixture.Bearer("nobody")...)} {
				require.Equal(t, http.StatusUnauthorized, refused.Status, path)
				require.Contains(t, refused.Body, `"unauthenticated"`)
				require.Contains(t, refused.Header.Get("WWW-Authenticate"), "Bearer")
			}
			require.NotContains(t, []int{0, 401, 403}, call(fixture.Bearer("admin")...).Status, path)
			if forOperators.MatchString(path) {
				mesh.RequireError(t, call(fixture.Bearer("shop")...), 403, "forbidden", "operator")
			} else {
				require.NotContains(t, []int{0, 401, 403}, call(fixture.Bearer("shop")...).Status, path)
			}
		}
	}
	require.JSONEq(t, `{"name": "shop", "role": "client"}`, m.get("shop", "/api/me").Body)
	mesh.RequireError(t, m.Get("/nothing"), 404, "not_found", "no route")
	require.Equal(t, "POST", m.Get("/api/models/double/predict").Header.Get("Allow"))
}

func (m guardedMesh) describesModelsOnlyToAKey(t *testing.T) {
	require.NotContains(t, m.Get("/openapi.json").Body, "double")
	require.Contains(t, m.get("shop", "/openapi.json").Body, `"/api/models/double/predict"`)
	require.Contains(t, m.get("shop", "/openapi.json?model=double").Body, `"double.Input"`)
	require.NotContains(t, m.Get("/openapi.json").Body, "double", "the general document is shared")
	for _, refused := range []mesh.Answer{m.get("nobody", "/openapi.json"), m.Get("/openapi.json?model=double"), m.Get("/openapi.json?model=none")} {
		mesh.RequireError(t, refused, http.StatusUnauthorized, "unauthenticated", "key")
	}
}

func (m guardedMesh) limitsTheRate(t *testing.T) {
	for range 2 {
		require.Equal(t, http.StatusOK, m.Post("/api/models/double/predict", fixture.FourOnes, fixture.Bearer("slow")...).Status)
	}
	refused := m.Post("/api/models/double/predict", fixture.FourOnes, fixture.Bearer("slow")...)
	mesh.RequireError(t, refused, 429, "rate_limited", "0.001 requests a second and 2 at once")
	wait, err := strconv.Atoi(refused.Header.Get("Retry-After"))
	require.NoError(t, err)
	require.Greater(t, wait, 1)
	require.Equal(t, http.StatusOK, m.get("shop", "/v2").Status)
}

func (m guardedMesh) keepsTasksApart(t *testing.T) {
	submit := func(name, body string) client.Task {
		return mesh.Decode[client.Task](t, m.Post("/api/models/teller/tasks", body, append(fixture.Bearer(name), "Idempotency-Key", "order-1")...))
	}
	list := func(name, query string) (ids []string) {
		for _, listed := range mesh.Decode[struct{ Tasks []client.Task }](t, m.get(name, "/api/tasks?model=teller"+query)).Tasks {
			ids = append(ids, listed.ID)
		}
		return ids
	}
	shops, labs := submit("shop", `{"text": "fail"}`), submit("lab", `{"text": "tell"}`)
	require.NotEqual(t, shops.ID, labs.ID)
	require.Equal(t, shops.ID, submit("shop", `{"text": "fail"}`).ID)
	for name, id := range map[string]string{"shop": shops.ID, "lab": labs.ID} {
		finished, err := (&client.Client{URL: m.HTTP, APIKey: fixture.KeyOf(name)}).Wait(t.Context(), id)
		require.NoError(t, err)
		require.Equal(t, name, finished.Client)
		require.Equal(t, []string{id}, list(name, ""))
	}

	absent := "teller-" + strings.Repeat("a", 24)
	for _, route := range []string{"GET ", "GET ?wait=5m", "GET /result", "POST /cancel", "POST /retry"} {
		method, rest, _ := strings.Cut(route, " ")
		others, none := m.Do(method, "/api/tasks/"+shops.ID+rest, "", fixture.Bearer("lab")...), m.Do(method, "/api/tasks/"+absent+rest, "", fixture.Bearer("lab")...)
		require.Equal(t, http.StatusNotFound, others.Status, route)
		require.Equal(t, none.Body, strings.ReplaceAll(others.Body, shops.ID, absent))
	}
	require.Empty(t, list("lab", "&state=failed"))
	require.JSONEq(t, `{"retried": 0}`, m.Post("/api/tasks/retry?model=teller", "", fixture.Bearer("lab")...).Body)
	require.Subset(t, list("admin", ""), []string{shops.ID, labs.ID})
	require.Equal(t, http.StatusOK, m.get("admin", "/api/tasks/"+labs.ID+"/result").Status)
	require.JSONEq(t, `{"retried": 1}`, m.Post("/api/tasks/retry?model=teller", "", fixture.Bearer("shop")...).Body)

	delayed := mesh.Decode[client.Task](t, m.Post("/api/models/teller/tasks?delay=1h", `{"text": "tell"}`, fixture.Bearer("lab")...))
	require.Contains(t, list("lab", "&state=queued"), delayed.ID)
	require.NotContains(t, list("shop", "&state=queued"), delayed.ID)
	require.Equal(t, http.StatusOK, m.Post("/api/tasks/"+delayed.ID+"/cancel", "", fixture.Bearer("lab")...).Status)
}

func (m guardedMesh) followsTheKeysFile(t *testing.T) {
	made := mesh.Start(t, "key", "guest", "--role", "client")
	require.Zero(t, made.Wait())
	key := made.Await(`(jk_\w+)\n`)
	require.NotContains(t, made.Stdout(), key)
	status := func() int { return m.Do(http.MethodGet, "/v2", "", "Authorization", "Bearer "+key).Status }
	// The gateway and the broker each read the file.
	write := func(text, logged string, times int) {
		require.NoError(t, os.WriteFile(m.keys, []byte(text), 0o600))
		m.Broker.AwaitNth(times, logged)
	}
	require.Equal(t, http.StatusUnauthorized, status())
	write(fixture.UsualKeys()+made.Stdout(), "reloaded the keys", 2)
	require.Equal(t, http.StatusOK, status())
	closed := make(chan struct{})
	conn, err := nats.Connect(m.NATS, nats.Token(key), nats.NoReconnect(), nats.ClosedHandler(func(*nats.Conn) { close(closed) }))
	require.NoError(t, err)
	defer conn.Close()

	write(fixture.UsualKeys()+"- {key: "+key, "the earlier keys stay", 2)
	require.Equal(t, http.StatusOK, status())
	write(fixture.UsualKeys(), "reloaded the keys", 4)
	require.Equal(t, http.StatusUnauthorized, status())
	<-closed
	_, err = nats.Connect(m.NATS, nats.Token(key))
	require.ErrorIs(t, err, nats.ErrAuthorization)
}

// failsDiscreetly gives the log its chances to show a secret or an input. TestAccess reads it at the end.
func (m guardedMesh) failsDiscreetly(t *testing.T) {
	predict := func(model, body string) mesh.Answer {
		return m.Post("/api/models/"+model+"/predict", body, fixture.Bearer("shop")...)
	}
	told := mesh.Output[[]string](t, predict("teller", `{"text": "tell"}`), "told")[0]
	require.Contains(t, told, "PATH")
	require.NotRegexp(t, fixture.Canary+`|JETINFER_(NATS|KEYS|WEBHOOK)|jk_`, told)
	mesh.RequireError(t, predict("teller", `{"text": "refuse canary"}`), 400, "invalid_input", fixture.Canary)
	mesh.RequireError(t, predict("teller", `{"text": "fail canary"}`), 500, "model_failed", "teller")
	m.Broker.Await(`(?s)model\.py\\", line \d+, in predict.*\\nKeyError`)
	require.Equal(t, http.StatusBadRequest, predict("double", `{"x": "canary"}`).Status)
	for limit := mesh.Limit(t, "the replica notices the failures"); !strings.Contains(m.Broker.Output(), "several requests in a row"); limit() {
		failed := predict("features", `{"key": ["canary"]}`)
		require.Equal(t, 5, failed.Status/100, failed.Body)
	}
	hooked := m.Post("/api/models/double/tasks?webhook="+fixture.WithUser(m.refuser, "u:canary")+"/canary", fixture.FourOnes, fixture.Bearer("admin")...)
	require.Equal(t, http.StatusAccepted, hooked.Status, hooked.Body)
	m.Broker.Await("a webhook failed")

	for _, user := range []string{fixture.Canary, "shop:" + fixture.Canary, "admin:" + fixture.KeyOf("shop"), "me:canary/x", "me:1/canary", "me:canary,x", "me:canary%"} {
		output, exitCode := mesh.Run(t, "status", "--log-level=debug", "--nats", fixture.WithUser(m.NATS, user))
		require.NotZero(t, exitCode, output)
		require.Regexp(t, "Authorization Violation|percent-encode", output)
		require.NotContains(t, output, fixture.Canary)
	}
}

func (m guardedMesh) takesCommandsFromOperators(t *testing.T) {
	dir := mesh.Folder(t, map[string]string{"spare/model.onnx": mesh.Read(t, "tests/testdata/models/noop/model.onnx")})
	output, exitCode := mesh.Run(t, "remove", "double", "--nats", fixture.WithUser(m.NATS, fixture.KeyOf("shop")))
	require.NotZero(t, exitCode)
	require.Contains(t, output, "need an operator's")
	operator := mesh.At(t, fixture.WithUser(m.NATS, fixture.KeyOf("admin")))
	operator.Push(dir)
	output, exitCode = operator.Run("remove", "spare")
	require.Zero(t, exitCode, output)
}

func TestListeningBeyondLoopbackNeedsKeys(t *testing.T) {
	t.Parallel()
	keys := fixture.KeysFile(t, fixture.UsualKeys())
	m := mesh.New(t, "--keys", keys, "--listen=0.0.0.0:0")
	m.Broker.Await("keys cross the network in the clear")
	m.NATS = fixture.WithUser(strings.Replace(m.NATS, "0.0.0.0", "127.0.0.1", 1), fixture.KeyOf("admin"))
	m.Gateway("--keys", keys, "--http=0.0.0.0:0").Await("keys cross the network in the clear")

	users := configFile(t, "authorization {token: secret}")
	for want, args := range map[string][]string{
		"without credentials":        {"broker", "--data", t.TempDir(), "--listen=0.0.0.0:0"},
		"would take routes":          {"broker", "--data", t.TempDir(), "--listen=127.0.0.1:0", "--config", configFile(t, "cluster {name: c, port: -1}")},
		"give it --keys":             {"gateway", "--http=0.0.0.0:0"},
		"no such file":               {"gateway", "--keys", keys + ".absent"},
		"it has no keys":             {"broker", "--data", t.TempDir(), "--keys", fixture.KeysFile(t, "")},
		"--tls-key go together":      {"gateway", "--tls-cert", keys},
		"--nats-key go together":     {"status", "--nats-cert", keys},
		"would override the users":   {"broker", "--data", t.TempDir(), "--keys", keys, "--config", users},
		"must be client or operator": {"key", "me", "--role", "root"},
	} {
		output, exitCode := m.Run(args...)
		require.NotZero(t, exitCode, output)
		require.Contains(t, output, want)
	}
}
