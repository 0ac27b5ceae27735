//go:build deploy

package deploy

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	namespace = "serving"
	// gpuModel has two versions, and a name that neither a stream nor a Deployment may have.
	gpuModel = "Zero.shot_v2"
)

// everything is the arguments of helm for a release that has all options.
func everything(more ...string) []string {
	return append([]string{"--values", deployed("helm/digits.yaml"), "--values", mesh.Path("tests/deploy/testdata/values.yaml")}, more...)
}

func helm(verb string, more ...string) []string {
	return append([]string{verb, "demo", deployed("helm/jetinfer"), "--namespace", namespace}, more...)
}

type manifests []gjson.Result

func render(t *testing.T, args ...string) (all manifests) {
	for _, document := range regexp.MustCompile(`(?m)^---$`).Split(run(t, "helm", helm("template", args...)...), -1)[1:] {
		all = append(all, parseYAML(t, document))
	}
	return all
}

func (m manifests) of(kinds ...string) manifests {
	return slices.DeleteFunc(slices.Clone(m), func(object gjson.Result) bool { return !slices.Contains(kinds, object.Get("kind").String()) })
}

func (m manifests) named(t *testing.T, kind, name string) gjson.Result {
	t.Helper()
	i := slices.IndexFunc(m.of(kind), func(object gjson.Result) bool { return nameOf(object) == name })
	require.GreaterOrEqual(t, i, 0, "there is no %s %s", kind, name)
	return m.of(kind)[i]
}

// deployments are those of the models, by the model's name.
func (m manifests) deployments() map[string]gjson.Result {
	byModel := map[string]gjson.Result{}
	for _, deployment := range m.of("Deployment") {
		if args := texts(deployment.Get("spec.template.spec.containers.0.args")); args[0] != "gateway" {
			byModel[args[len(args)-1]] = deployment
		}
	}
	return byModel
}

func (m manifests) secret(t *testing.T, name, key string) string {
	value, err := base64.StdEncoding.DecodeString(m.named(t, "Secret", name).Get("data").Map()[key].String())
	require.NoError(t, err)
	require.NotEmpty(t, value, "%s of Secret %s", key, name)
	return string(value)
}

// selected counts the workloads whose pods have all of the labels.
func (m manifests) selected(labels gjson.Result) (count int) {
	for _, workload := range m.of("Deployment", "StatefulSet", "Job") {
		has, matches := workload.Get("spec.template.metadata.labels").Map(), true
		for key, value := range labels.Map() {
			matches = matches && has[key].String() == value.String()
		}
		if matches {
			count++
		}
	}
	return count
}

func nameOf(object gjson.Result) string { return object.Get("metadata.name").String() }

func TestChartLints(t *testing.T) {
	t.Parallel()
	run(t, "helm", "lint", "--strict", deployed("helm/jetinfer"))
	run(t, "helm", append([]string{"lint", "--strict", deployed("helm/jetinfer")}, everything()...)...)
	require.Equal(t, wire.Release, parseYAML(t, read(t, deployed("helm/jetinfer/Chart.yaml"))).Get("appVersion").String())
}

func TestChartPutsOnlyGPUModelsOnGPUNodes(t *testing.T) {
	t.Parallel()
	all := render(t, everything()...)
	require.Len(t, all.deployments(), 10)
	for _, workload := range all.of("Deployment", "StatefulSet", "Job") {
		pod := workload.Get("spec.template.spec")
		if nameOf(workload) != nameOf(all.deployments()[gpuModel]) {
			require.NotRegexp(t, "cuda|nvidia", pod.Get("[containers,tolerations,nodeSelector,runtimeClassName]").Raw)
			require.JSONEq(t, `[{"matchExpressions": [{"key": "nvidia.com/gpu.present", "operator": "NotIn", "values": ["true"]}]}]`,
				pod.Get("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms").Raw)
			continue
		}
		require.JSONEq(t, `["jetinfer:cuda", {"nvidia.com/gpu": 1}, {"pool": "large"}, ["nvidia.com/gpu"], "nvidia"]`,
			pod.Get("[containers.0.image,containers.0.resources.limits,nodeSelector,tolerations.#.key,runtimeClassName]").Raw)
		require.False(t, pod.Get("affinity").Exists())
	}
}

func TestChartSelectsGPUNodesOnlyByTheUsersLabels(t *testing.T) {
	t.Parallel()
	const label = "cloud.google.com/gke-accelerator"
	pods := render(t, "--values", file(t, "values.yaml", `{gpu: {nodeSelector: {`+label+`: nvidia-l4}}, models: {a: {gpus: 1}, b: {}}}`)).deployments()
	require.JSONEq(t, `{"`+label+`": "nvidia-l4"}`, pods["a"].Get("spec.template.spec.nodeSelector").Raw)
	require.JSONEq(t, `[{"matchExpressions": [{"key": "`+label+`", "operator": "NotIn", "values": ["nvidia-l4"]}]}]`,
		pods["b"].Get("spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms").Raw)
	require.False(t, render(t, "--set", "models.a.gpus=1").deployments()["a"].Get("spec.template.spec.nodeSelector").Exists())
}

func TestChartSelectsAndDrainsEachWorkloadAlone(t *testing.T) {
	t.Parallel()
	all := render(t, everything("--set", "drainSeconds=100")...)
	for _, workload := range all.of("Deployment", "StatefulSet") {
		selector := workload.Get("spec.selector.matchLabels")
		require.Equal(t, 1, all.selected(selector), nameOf(workload))
		require.JSONEq(t, selector.Raw, all.named(t, "PodDisruptionBudget", nameOf(workload)).Get("spec.selector.matchLabels").Raw)
		require.Greater(t, workload.Get("spec.template.spec.terminationGracePeriodSeconds").Int(), int64(200))
	}
	for _, service := range all.of("Service") {
		require.Equal(t, 1, all.selected(service.Get("spec.selector")), nameOf(service))
	}
	for _, deployment := range all.deployments() {
		require.Equal(t, "100s", deployment.Get(`spec.template.spec.containers.0.env.#(name=="JETINFER_DRAIN_TIMEOUT").value`).String())
		require.False(t, deployment.Get("spec.replicas").Exists(), "an upgrade would undo KEDA's work")
		require.Equal(t, nameOf(deployment), all.named(t, "ScaledObject", nameOf(deployment)).Get("spec.scaleTargetRef.name").String())
		require.LessOrEqual(t, len("keda-hpa-"+nameOf(deployment)), 63)
	}
}

func TestChartMonitorsItsOwnJob(t *testing.T) {
	t.Parallel()
	all := render(t, everything()...)
	endpoint := all.of("ServiceMonitor")[0].Get("spec.endpoints.0")
	key := all.secret(t, endpoint.Get("authorization.credentials.name").String(), endpoint.Get("authorization.credentials.key").String())
	require.Equal(t, "operator", parseYAML(t, all.secret(t, "demo-jetinfer", "keys.yaml")).Get(`#(key=="`+key+`").role`).String())

	rules := all.of("PrometheusRule")[0].Get("spec")
	run(t, "promtool", "check", "rules", file(t, "rules.yaml", rules.Raw))
	for _, expression := range texts(rules.Get("groups.0.rules.#.expr")) {
		require.Equal(t, strings.Count(expression, "{"), strings.Count(expression, `{job="`+endpoint.Get("relabelings.0.replacement").String()+`"`), expression)
	}
	dashboard := all.named(t, "ConfigMap", "demo-jetinfer").Get(`data.jetinfer\.json`).String()
	require.True(t, json.Valid([]byte(dashboard)))
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for values, cause := range map[string]string{
		`models: {a: {gpu: 1}}`:                                                                 "gpu",
		`models: {a: {service: gateway}}`:                                                       "service",
		`models: {a b: {}}`:                                                                     "a b",
		`models: {a: {versions: []}}`:                                                           "versions",
		`models: {a: {service: ensemble, gpus: 1}}`:                                             "the ensemble service never uses one",
		`{keda: {enabled: true}, models: {a: {scale: {min: 5}}}}`:                               "scale.min 5 above scale.max 4",
		`broker: {enabled: false}`:                                                              "nats-url",
		`{broker: {replicas: 1}, streamReplicas: 3}`:                                            "broker.replicas is only 1",
		`{gateway: {tlsSecret: a}, monitoring: {serviceMonitor: {enabled: true}}}`:              "tlsConfig",
		`{broker: {enabled: false}, existingSecret: a, keda: {enabled: true}, models: {a: {}}}`: "keda.monitoringEndpoint",
	} {
		output, err := tool(t, "helm", helm("template", "--values", file(t, "values.yaml", values))...).CombinedOutput()
		require.Error(t, err, values)
		require.Contains(t, string(output), cause)
	}
}
