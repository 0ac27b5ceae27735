package tests

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// canary is a part of every secret and input in these tests, and must be in no log.
const canary = "canary"

const fourOnes = `{"x": [[1, 1, 1, 1]]}`

func keyOf(name string) string { return canary + "-0123456789-" + name }

func keyEntry(name, role, more string) string {
	return fmt.Sprintf("- {name: %s, role: %s, key: %s%s}\n", name, role, keyOf(name), more)
}

func usualKeys() string {
	return keyEntry("admin", "operator", "") + keyEntry("shop", "client", "") + keyEntry("lab", "client", "") +
		keyEntry("slow", "client", ", rate: 0.001, burst: 2")
}

func keysFile(t *testing.T, text string) string {
	return filepath.Join(mesh.Folder(t, map[string]string{"keys.yaml": text}), "keys.yaml")
}

// bearer is the header of a holder, for mesh.Do.
func bearer(name string) []string { return []string{"Authorization", "Bearer " + keyOf(name)} }

func withUser(url, user string) string { return strings.Replace(url, "://", "://"+user+"@", 1) }

func doubleModel(t *testing.T, config string) string {
	return mesh.Folder(t, map[string]string{"double/model.onnx": mesh.Read(t, "tests/testdata/models/double/model.onnx"), "double/model.yaml": config})
}

// newCertificate writes one that is its own authority, for servers and clients.
func newCertificate(t *testing.T, host string) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true}
	if template.Subject.CommonName = host; net.ParseIP(host) == nil {
		template.DNSNames = []string{host}
	} else {
		template.IPAddresses = []net.IP{net.ParseIP(host)}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	dir := mesh.Folder(t, map[string]string{
		"cert.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		"key.pem":  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})),
	})
	return filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
}
