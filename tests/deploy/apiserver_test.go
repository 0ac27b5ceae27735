//go:build deploy

package deploy

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// definitions are the files of the custom resources, by the Go module that has them. Neither module is built.
func definitions() map[string][]string {
	const keda = "config/crd/bases/keda.sh_"
	const operator = "example/prometheus-operator-crd/monitoring.coreos.com_"
	return map[string][]string{
		"github.com/kedacore/keda/v2@v2.20.2":                        {keda + "scaledobjects.yaml", keda + "triggerauthentications.yaml"},
		"github.com/prometheus-operator/prometheus-operator@v0.92.1": {operator + "servicemonitors.yaml", operator + "prometheusrules.yaml"},
	}
}

// apiServer is Kubernetes with no nodes and no controllers. It validates and stores.
type apiServer struct {
	t                      *testing.T
	url, token, kubeconfig string
	client                 *http.Client
}

func startAPIServer(t *testing.T) *apiServer {
	host, certificates := newNetwork(t).add("kubernetes"), t.TempDir()
	s := &apiServer{t: t, url: "https://" + host + ":6443", token: rand.Text()}
	etcd := "http://" + host + ":2379"
	serve(t, "etcd", "--data-dir", t.TempDir(), "--unsafe-no-fsync",
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd, "--listen-peer-urls", "http://"+host+":2380")
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	keyFile := file(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	serve(t, "kube-apiserver", "--etcd-servers", etcd, "--bind-address", host, "--advertise-address", host, "--cert-dir", certificates,
		"--endpoint-reconciler-type", "none", "--token-auth-file", file(t, "tokens.csv", s.token+",test,1,system:masters\n"),
		"--service-account-issuer", s.url, "--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile)

	authority, roots := filepath.Join(certificates, "apiserver.crt"), x509.NewCertPool()
	s.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}}
	mesh.Until(t, "the API server has a certificate", func() bool {
		content, _ := os.ReadFile(authority)
		return roots.AppendCertsFromPEM(content)
	})
	mesh.Until(t, "the API server is ready", func() bool { return s.do(http.MethodGet, "/readyz", "").Status == http.StatusOK })
	s.kubeconfig = file(t, "kubeconfig", fmt.Sprintf(`{current-context: test, contexts: [{name: test, context: {cluster: test, user: test}}],
		clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}], users: [{name: test, user: {token: %q}}]}`, s.url, authority, s.token))
	return s
}

func (s *apiServer) do(method, path, body string) mesh.Answer {
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	require.NoError(s.t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + s.token}, "Content-Type": {"application/yaml"}}
	response, err := s.client.Do(request)
	if err != nil {
		return mesh.Answer{Body: err.Error()}
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return mesh.Answer{Status: response.StatusCode, Header: response.Header, Body: string(content)}
}

func (s *apiServer) create(path, body string) mesh.Answer {
	s.t.Helper()
	answer := s.do(http.MethodPost, path, body)
	require.Equal(s.t, http.StatusCreated, answer.Status, answer.Body)
	return answer
}

func collectionOf(object gjson.Result) string {
	group := "/apis/" + object.Get("apiVersion").String()
	if group == "/apis/v1" {
		group = "/api/v1"
	}
	plural := strings.Replace(strings.ToLower(object.Get("kind").String())+"s", "policys", "policies", 1)
	return group + "/namespaces/" + namespace + "/" + plural
}

func TestKubernetesAcceptsTheChart(t *testing.T) {
	t.Parallel()
	s := startAPIServer(t)
	for module, files := range definitions() {
		dir := gjson.Get(run(t, "go", "mod", "download", "-json", module), "Dir").String()
		for _, name := range files {
			s.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", read(t, dir, name))
		}
	}
	s.create("/api/v1/namespaces", "metadata: {name: "+namespace+", labels: {pod-security.kubernetes.io/warn: restricted}}")

	const others = "broker.enabled=false,existingSecret=own,keda.monitoringEndpoint=nats:8222,gateway.tlsSecret=tls," +
		"monitoring.serviceMonitor.tlsConfig.serverName=models.example.com"
	for _, object := range slices.Concat(render(t), render(t, everything()...), render(t, everything("--set", others)...)) {
		path := collectionOf(object)
		mesh.Until(t, path+" is served", func() bool { return s.do(http.MethodGet, path, "").Status == http.StatusOK })
		require.Empty(t, s.create(path+"?dryRun=All&fieldValidation=Strict", object.Raw).Header.Values("Warning"), nameOf(object))
	}

	secrets := func() string {
		return gjson.Get(s.do(http.MethodGet, "/api/v1/namespaces/"+namespace+"/secrets/demo-jetinfer", "").Body, "data").Raw
	}
	run(t, "helm", helm("install", everything("--kubeconfig", s.kubeconfig)...)...)
	installed := secrets()
	require.Contains(t, installed, "nats-password")
	run(t, "helm", helm("upgrade", everything("--kubeconfig", s.kubeconfig, "--set", "image.tag=next")...)...)
	require.Equal(t, installed, secrets())
}
