//go:build deploy

package deploy

import (
	"fmt"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	alertsFile    = "helm/jetinfer/files/alerts.yaml"
	dashboardFile = "helm/jetinfer/files/dashboard.json"
)

func TestAlertRules(t *testing.T) {
	t.Parallel()
	cases := mesh.Read(t, "tests/deploy/testdata/alerts.yaml")
	run(t, "promtool", "test", "rules", mesh.Path("tests/deploy/testdata/alerts.yaml"))
	for _, alert := range texts(parseYAML(t, read(t, deployed(alertsFile))).Get("groups.0.rules.#.alert")) {
		require.Contains(t, cases, "alertname: "+alert)
	}
}

type prometheus struct {
	t *testing.T
	*mesh.Mesh
}

// startPrometheus runs the project's own configuration, only faster and with a list in place of DNS.
func startPrometheus(t *testing.T, p *project, gateways ...string) prometheus {
	mounts := p.container("prometheus", "prometheus").mounts
	config := read(t, mounts["/etc/prometheus/prometheus.yml"])
	config = strings.NewReplacer("/run/secrets/metrics-key", mounts["/run/secrets/metrics-key"], "alerts.yaml", mounts["/etc/prometheus/alerts.yaml"]).Replace(config)
	run(t, "promtool", "check", "config", file(t, "prometheus.yml", config))
	config = regexp.MustCompile(`dns_sd_configs: .*`).ReplaceAllString(config, `static_configs: [{targets: ["`+strings.Join(gateways, `", "`)+`"]}]`)
	serve(t, "prometheus", "--config.file", file(t, "prometheus.yml", strings.ReplaceAll(config, "15s", "1s")),
		"--storage.tsdb.path", t.TempDir(), "--web.listen-address", p.add("prometheus")+":9090")
	server := prometheus{t, p.http("prometheus", 9090)}
	mesh.Until(t, "Prometheus is ready", func() bool { return server.Get("/-/ready").Status == http.StatusOK })
	return server
}

// query returns the numbers by their labels.
func (p prometheus) query(expression string) map[string]float64 {
	p.t.Helper()
	answer := p.Get("/api/v1/query?query=" + url.QueryEscape(expression))
	require.Equal(p.t, http.StatusOK, answer.Status, "%s: %s", expression, answer.Body)
	values := map[string]float64{}
	for _, series := range gjson.Get(answer.Body, "data.result").Array() {
		if value := series.Get("value.1").Float(); !math.IsNaN(value) {
			values[series.Get("metric").Raw] = value
		}
	}
	return values
}

func (p prometheus) awaitData(expression string) {
	p.t.Helper()
	mesh.Until(p.t, "there is data for "+expression, func() bool { return len(p.query(expression)) > 0 })
}

// awaitCountedOnce requires no more of two gateways than of one, but for their being scraped at different times.
func (p prometheus) awaitCountedOnce(expression, gateway string) {
	p.t.Helper()
	single := strings.ReplaceAll(expression, `job="jetinfer"`, fmt.Sprintf(`job="jetinfer", instance=%q`, gateway))
	mesh.Until(p.t, "nothing is counted twice by "+expression, func() bool {
		one := p.query(single)
		for labels, both := range p.query(expression) {
			if alone, ok := one[labels]; !ok || both > 1.5*alone {
				return false
			}
		}
		return true
	})
}

func checkMonitoring(t *testing.T, p *project, preprocess *mesh.Process) {
	preprocess.Stop()
	others := p.container("preprocess", "preprocess")
	others.args = append(others.args, "pixels", "label")
	p.start(others)
	models := t.TempDir()
	mesh.AddSleeper(t, models, "gpu", 0, "gpu: {memory: 1GiB}")
	// It has no replica, so its requests stay in a queue that soon is full.
	mesh.AddSleeper(t, models, "stuck", 0, "service: preprocess", "queue: {max_requests: 1, timeout: 10m}")
	push := p.container("push", "push")
	push.mounts["/models"] = models
	require.Zero(t, p.start(push).Wait())

	first, second := p.hosts["gateway"]+":8000", p.hosts["gateway-2"]+":8000"
	server := startPrometheus(t, p, first, second)
	gateway, key := p.http("gateway", 8000), bearer(p.variable("CLIENT_KEY"))
	require.Equal(t, http.StatusUnauthorized, gateway.Get("/metrics").Status)
	server.awaitData(`sum(up) == 2`)

	const body = `{"x": [[1]]}`
	for range 5 {
		require.Equal(t, http.StatusAccepted, gateway.Post("/api/models/stuck/tasks", body, key...).Status)
	}
	go gateway.Post("/api/models/stuck/predict", body, key...)
	server.awaitData(`jetinfer_queue_waiting{model="stuck", lane="live"} == 1`)
	seven := mesh.Read(t, "examples/digits/samples/7.png")
	traffic := mesh.StartTraffic(t, 1, func() mesh.Answer {
		gateway.Post("/api/models/stuck/predict", body, key...)
		gateway.Post("/api/models/gpu/predict?param.seconds=never", body, key...)
		return gateway.Post("/api/models/digits/predict", seven, key...)
	})

	dashboard := gjson.Parse(read(t, deployed(dashboardFile)))
	variables := strings.NewReplacer("$job", "jetinfer", "$__rate_interval", "1m", "$model", dashboard.Get(`templating.list.#(name=="model").allValue`).String())
	queries := map[string]string{}
	for _, panel := range dashboard.Get(`panels.#(type!="row")#`).Array() {
		require.NotEmpty(t, panel.Get("targets").Array())
		for _, target := range panel.Get("targets").Array() {
			expression := variables.Replace(target.Get("expr").String())
			queries[panel.Get("title").String()] = expression
			server.awaitData(expression)
			if !strings.Contains(expression, "(up{") {
				server.awaitCountedOnce(expression, first)
			}
			for _, label := range regexp.MustCompile(`{{(\w+)}}`).FindAllStringSubmatch(target.Get("legendFormat").String(), -1) {
				server.awaitData(fmt.Sprintf(`count by (%s) (%s) unless vector(0)`, label[1], expression))
			}
		}
	}
	server.awaitData(queries["Tasks waiting"] + " == 5")
	server.awaitData(queries["Gateways"] + " == 2")
	for _, variable := range texts(dashboard.Get(`templating.list.#(type=="query")#.query`)) {
		parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(variables.Replace(variable))
		server.awaitData(fmt.Sprintf(`count by (%s) (%s) unless vector(0)`, parts[2], parts[1]))
	}

	// An alert has no data while all is well, but each series that it selects must exist.
	for _, rule := range parseYAML(t, read(t, deployed(alertsFile))).Get("groups.0.rules").Array() {
		expression := rule.Get("expr").String()
		server.query(expression)
		for _, selector := range regexp.MustCompile(`jetinfer_\w+({.*?})?`).FindAllString(expression, -1) {
			server.awaitData(selector)
		}
	}
	mesh.Until(t, "the rules see what is wrong, and nothing else", func() bool {
		pending := server.query(`count by (alertname, model) (ALERTS{alertname!~"JetinferSlowQueue|JetinferBottleneck|JetinferTooFewReplicas"})`)
		return len(pending) == 3 && pending[`{"alertname":"JetinferNoReplica","model":"stuck"}`] == 1 &&
			pending[`{"alertname":"JetinferQueueFull","model":"stuck"}`] == 1 && pending[`{"alertname":"JetinferErrors","model":"gpu"}`] == 1
	})
	require.Empty(t, traffic.Stop())
}
