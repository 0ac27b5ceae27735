//go:build deploy

package deploy

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
)

// lag reads a trigger as KEDA's nats-jetstream scaler does, and is -1 where that has an error. In a cluster only a consumer's
// leader knows. KEDA looks for it at the hosts that the first server advertises to clients, on that server's monitoring port.
func lag(t *testing.T, endpoint string, trigger gjson.Result) int64 {
	get := func(address, path string) gjson.Result {
		return gjson.Parse(mesh.At(t, "").Get("http://" + address + path).Body)
	}
	account := trigger.Get("account").String()
	jsz := "/jsz?" + url.Values{"acc": {account}, "consumers": {"true"}, "config": {"true"}}.Encode()
	path := fmt.Sprintf(`account_details.#(name==%q).stream_detail.#(name==%q).consumer_detail.#(name==%q)`,
		account, trigger.Get("stream"), trigger.Get("consumer"))

	state := get(endpoint, jsz)
	consumer := state.Get(path)
	if state.Get("meta_cluster.cluster_size").Int() > 1 {
		consumer = gjson.Result{}
		_, port, _ := net.SplitHostPort(endpoint)
		for _, advertised := range texts(get(endpoint, "/varz").Get("connect_urls")) {
			host, _, _ := net.SplitHostPort(advertised)
			peer := net.JoinHostPort(host, port)
			if seen := get(peer, jsz).Get(path); seen.Get("cluster.leader").String() == get(peer, "/varz").Get("server_name").String() {
				consumer = seen
			}
		}
	}
	if !consumer.Exists() {
		return -1
	}
	return consumer.Get("num_pending").Int() + consumer.Get("num_ack_pending").Int()
}

// read asks one broker for a trigger's value: a consumer's lag, or as KEDA's metrics-api scaler does, a stream's length.
func (r *release) read(broker string, trigger gjson.Result) int64 {
	at := func(endpoint string) string {
		_, port, err := net.SplitHostPort(r.resolve(broker, endpoint))
		require.NoError(r.t, err)
		return net.JoinHostPort(r.hosts[broker], port)
	}
	if !trigger.Get("url").Exists() {
		return lag(r.t, at(trigger.Get("natsServerMonitoringEndpoint").String()), trigger)
	}
	address, err := url.Parse(trigger.Get("url").String())
	require.NoError(r.t, err)
	value := gjson.Get(mesh.At(r.t, "").Get("http://"+at(address.Host)+address.RequestURI()).Body, trigger.Get("valueLocation").String())
	if value.Type != gjson.Number {
		return -1
	}
	return value.Int()
}

// awaitLags asks through each broker, since their Service may pick any. The model's other triggers must read 0.
func (r *release) awaitLags(brokers []string, model string, want map[string]int64) {
	r.t.Helper()
	triggers := r.all.named(r.t, "ScaledObject", nameOf(r.all.deployments()[model])).Get(`spec.triggers.#(name!="in-flight")#`).Array()
	for _, broker := range brokers {
		mesh.Until(r.t, fmt.Sprintf("the lags of %s at %s are %v", model, broker, want), func() bool {
			got := map[string]int64{}
			for _, trigger := range triggers {
				if n := r.read(broker, trigger.Get("metadata")); n != 0 {
					got[trigger.Get("name").String()] = n
				}
			}
			return maps.Equal(got, want)
		})
	}
}

// awaitInFlight reads the trigger that counts the direct lane too, as KEDA's metrics-api scaler does.
func (r *release) awaitInFlight(gateway *mesh.Mesh, model string, want float64) {
	r.t.Helper()
	trigger := r.all.named(r.t, "ScaledObject", nameOf(r.all.deployments()[model])).Get(`spec.triggers.#(name=="in-flight")`)
	token := r.all.named(r.t, "TriggerAuthentication", trigger.Get("authenticationRef.name").String()).Get(`spec.secretTargetRef.#(parameter=="token")`)
	key := r.all.secret(r.t, token.Get("name").String(), token.Get("key").String())
	address, err := url.Parse(trigger.Get("metadata.url").String())
	require.NoError(r.t, err)
	require.Equal(r.t, "demo-jetinfer-gateway."+namespace+".svc:8000", address.Host)
	mesh.Until(r.t, fmt.Sprintf("%s has %v requests in flight", model, want), func() bool {
		value := gjson.Get(gateway.Do(http.MethodGet, address.Path, "", bearer(key)...).Body, trigger.Get("metadata.valueLocation").String())
		return value.Type == gjson.Number && value.Num == want
	})
}

func TestScaledPodsKeepTheDirectLaneIfKEDACanAskAGateway(t *testing.T) {
	t.Parallel()
	const tls = "gateway.tlsSecret=tls,monitoring.serviceMonitor.enabled=false"
	for values, asks := range map[string]bool{"keda.enabled=true": true, tls: false, tls + ",keda.gatewayURL=https://models.example.com": true} {
		all := render(t, everything("--set", values)...)
		deployment := all.deployments()[gpuModel]
		require.Equal(t, !asks, slices.Contains(texts(deployment.Get("spec.template.spec.containers.0.args")), "--direct"), values)
		require.Equal(t, asks, all.named(t, "ScaledObject", nameOf(deployment)).Get(`spec.triggers.#(name=="in-flight")`).Exists(), values)
		require.Equal(t, !asks, all.named(t, "ScaledObject", nameOf(deployment)).Get(`spec.triggers.#(name=="all-live")`).Exists(),
			"%s: the stream's length includes the copies for shadows, so it is only for want of a gateway", values)
	}
}

func TestChartServesAndShowsKEDATheLagWithNoReplica(t *testing.T) {
	t.Parallel()
	r := newRelease(t, everything()...)
	brokers := r.startBrokers()
	job := r.all.of("Job")[0]
	require.Zero(t, r.run(job).Wait())
	r.requireCluster(brokers...)

	models := t.TempDir()
	for _, version := range []string{"/1", "/2"} {
		mesh.AddSleeper(t, models, gpuModel+version, 0, "gpu: {memory: 1GiB}", "queue: {timeout: 10m}")
	}
	push := r.container(job, nameOf(job))
	push.args, push.mounts["/models"] = []string{"push", "/models"}, models
	require.Zero(t, r.start(push).Wait())
	r.awaitLags(brokers, gpuModel, nil)
	r.awaitLags(brokers[:1], "digits", nil)

	const body = `{"x": [[1]]}`
	conn, err := nats.Connect(r.hosts[brokers[0]]+":4222", nats.UserInfo("jetinfer", r.all.secret(t, "demo-jetinfer", "nats-password")))
	require.NoError(t, err)
	defer conn.Close()
	for range 4 {
		_, err := conn.Request(wire.EnqueuePrefix+gpuModel, []byte(body), mesh.Patience)
		require.NoError(t, err)
	}
	r.awaitLags(brokers, gpuModel, map[string]int64{"enqueue-intake": 4})

	deployment := r.all.named(t, "Deployment", "demo-jetinfer-gateway")
	r.run(deployment)
	r.awaitProbes(deployment, nameOf(deployment))
	gateway, key := r.http(nameOf(deployment), 8000), r.all.secret(t, "demo-jetinfer", "client-key")
	for i := range 3 {
		// A busy cluster may answer 503, and the key makes it safe to ask again.
		mesh.Until(t, "the task is accepted", func() bool {
			answer := gateway.Post("/api/models/"+gpuModel+"/tasks?version=1", body, append(bearer(key), "Idempotency-Key", strconv.Itoa(i))...)
			t.Log(answer.Status, answer.Body)
			return answer.Status/100 == 2
		})
	}
	versions := []string{"1", "2", "2"}
	answers := make(chan mesh.Answer, len(versions))
	for _, version := range versions {
		go func() {
			answers <- gateway.Post("/api/models/"+gpuModel+"/predict?priority=low&version="+version, body, bearer(key)...)
		}()
	}
	r.awaitLags(brokers, gpuModel, map[string]int64{"all-tasks": 7, "tasks-v2": 4})
	r.awaitInFlight(gateway, gpuModel, 3)

	deployments := r.all.deployments()
	replica := r.run(deployments[gpuModel], nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB}).With()...)
	r.awaitProbes(deployments[gpuModel], nameOf(deployments[gpuModel]))
	for range versions {
		require.Equal(t, http.StatusOK, (<-answers).Status)
	}
	r.awaitLags(brokers, gpuModel, nil)
	r.awaitInFlight(gateway, gpuModel, 0)
	replica.Stop()

	for model := range parseYAML(t, read(t, deployed("helm/digits.yaml"))).Get("models").Map() {
		r.run(deployments[model])
		r.awaitProbes(deployments[model], nameOf(deployments[model]))
	}
	requireDigits(t, gateway, key)
}
