//go:build deploy

package deploy

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// release runs the pods of a rendered chart as processes.
type release struct {
	*network
	all manifests
	// client sends probes.
	client *http.Client
}

func newRelease(t *testing.T, args ...string) *release {
	return &release{network: newNetwork(t), all: render(t, args...), client: http.DefaultClient}
}

// startBrokers returns the pods' names once they are ready. Their Service leads to the first.
func (r *release) startBrokers() (pods []string) {
	set := r.all.of("StatefulSet")[0]
	peers := nameOf(r.all.named(r.t, "Service", set.Get("spec.serviceName").String()))
	for i := range set.Get("spec.replicas").Int() {
		pods = append(pods, fmt.Sprintf("%s-%d", nameOf(set), i))
		r.add(pods[i], pods[i]+"."+peers)
	}
	service := nameOf(r.all.named(r.t, "Service", nameOf(set)))
	r.hosts[service], r.hosts[service+"."+namespace+".svc"] = r.hosts[pods[0]], r.hosts[pods[0]]
	for _, pod := range pods {
		r.start(r.container(set, pod))
	}
	for _, pod := range pods {
		r.awaitProbes(set, pod)
	}
	return pods
}

// run starts one pod, which has the workload's name.
func (r *release) run(workload gjson.Result, env ...string) *mesh.Process {
	r.add(nameOf(workload))
	c := r.container(workload, nameOf(workload))
	c.env = append(c.env, env...)
	return r.start(c)
}

func (r *release) container(workload gjson.Result, pod string) container {
	spec := workload.Get("spec.template.spec")
	c := container{host: pod, args: texts(spec.Get("containers.0.args")), mounts: map[string]string{}}
	c.mounts[imageCopy(r.t, "examples/digits")] = mesh.Path("examples/digits")
	values := map[string]string{}
	for _, variable := range spec.Get("containers.0.env").Array() {
		value := regexp.MustCompile(`\$\(\w+\)`).ReplaceAllStringFunc(variable.Get("value").String(), func(reference string) string {
			require.Contains(r.t, values, reference, "Kubernetes expands only earlier variables")
			return values[reference]
		})
		if secret := variable.Get("valueFrom.secretKeyRef"); secret.Exists() {
			value = r.all.secret(r.t, secret.Get("name").String(), secret.Get("key").String())
		} else if variable.Get("valueFrom.fieldRef.fieldPath").String() == "metadata.name" {
			value = pod
		}
		values["$("+variable.Get("name").String()+")"] = value
		c.env = append(c.env, variable.Get("name").String()+"="+value)
	}
	for _, mount := range spec.Get("containers.0.volumeMounts").Array() {
		volume := spec.Get(`volumes.#(name=="` + mount.Get("name").String() + `")`)
		c.mounts[mount.Get("mountPath").String()] = mesh.Folder(r.t, r.files(volume))
	}
	return c
}

func (r *release) files(volume gjson.Result) map[string]string {
	files := map[string]string{}
	if name := volume.Get("configMap.name"); name.Exists() {
		for key, content := range r.all.named(r.t, "ConfigMap", name.String()).Get("data").Map() {
			files[key] = content.String()
		}
	}
	if name := volume.Get("secret.secretName"); name.Exists() {
		for key := range r.all.named(r.t, "Secret", name.String()).Get("data").Map() {
			if item := volume.Get(`secret.items.#(key=="` + key + `").path`); item.Exists() {
				files[item.String()] = r.all.secret(r.t, name.String(), key)
			} else if !volume.Get("secret.items").Exists() {
				files[key] = r.all.secret(r.t, name.String(), key)
			}
		}
	}
	return files
}

func (r *release) awaitProbes(workload gjson.Result, pod string) {
	c := workload.Get("spec.template.spec.containers.0")
	probes := c.Get("[startupProbe,livenessProbe,readinessProbe].#.httpGet").Array()
	require.GreaterOrEqual(r.t, len(probes), 2)
	for _, probe := range probes {
		port := c.Get(`ports.#(name=="` + probe.Get("port").String() + `").containerPort`).Int()
		address := fmt.Sprintf("://%s:%d%s", r.hosts[pod], port, probe.Get("path"))
		scheme := "http"
		if probe.Get("scheme").Exists() {
			scheme = strings.ToLower(probe.Get("scheme").String())
		}
		mesh.Until(r.t, pod+" answers "+scheme+address, func() bool {
			response, err := r.client.Get(scheme + address)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
	}
}

func secretOf(name string, data map[string]string) gjson.Result {
	var fields []string
	for key, value := range data {
		fields = append(fields, fmt.Sprintf("%q: %q", key, base64.StdEncoding.EncodeToString([]byte(value))))
	}
	return gjson.Parse(fmt.Sprintf(`{"kind": "Secret", "metadata": {"name": %q}, "data": {%s}}`, name, strings.Join(fields, ",")))
}

func TestChartRunsWithOneBrokerOwnSecretsAndTLS(t *testing.T) {
	t.Parallel()
	r := newRelease(t, "--set", "broker.replicas=1,existingSecret=own,gateway.tlsSecret=tls")
	require.Empty(t, r.all.of("Secret"))

	borrowed := httptest.NewTLSServer(nil)
	defer borrowed.Close()
	r.client = borrowed.Client()
	r.client.Transport.(*http.Transport).TLSClientConfig.ServerName = borrowed.Certificate().DNSNames[0]
	key, err := x509.MarshalPKCS8PrivateKey(borrowed.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	r.all = append(r.all,
		secretOf("tls", map[string]string{
			"tls.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: borrowed.Certificate().Raw})),
			"tls.key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
		}),
		secretOf("own", map[string]string{
			"nats-password": "1GB2kReadAsANumber", "route-password": "2", "keys.yaml": "[{name: a, role: client, key: " + strings.Repeat("k", 32) + "}]",
		}))

	r.startBrokers()
	gateway := r.all.of("Deployment")[0]
	r.run(gateway)
	r.awaitProbes(gateway, nameOf(gateway))
}
