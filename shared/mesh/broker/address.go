package broker

import (
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// Address says how to reach a broker.
type Address struct {
	// URL may list several servers, separated by commas. Each may have a token, or a user and password.
	URL string
	// Domain, if set, is that of the JetStream which holds the mesh. It is needed behind a leaf node.
	Domain string
	// CredsFile holds a user's JWT and seed.
	CredsFile string
	// CAFile replaces the system's authorities. CertFile and KeyFile are for a broker that asks for a certificate.
	CAFile, CertFile, KeyFile string
	// Fingerprint, if set, is the SHA-256 of the only certificate to accept, whatever names it has.
	Fingerprint string
	// InProcess, if set, is a broker in this process, which is reached without a socket.
	InProcess nats.InProcessConnProvider
}

// String gives the URL without credentials.
func (a Address) String() string {
	servers := strings.Split(a.URL, ",")
	for i, text := range servers {
		if parsed, err := url.Parse(strings.TrimSpace(text)); err == nil && parsed.Host != "" {
			servers[i] = parsed.Scheme + "://" + parsed.Host
		} else {
			servers[i] = text[strings.LastIndex(text, "@")+1:]
		}
	}
	return strings.Join(servers, ",")
}

// dialing gives the URL and the options that identify both ends.
func (a Address) dialing() (string, []nats.Option, error) {
	options := []nats.Option{nats.CustomInboxPrefix(wire.MeshInbox)}
	if a.InProcess != nil { // No socket, so no TLS.
		return strings.Replace(a.URL, "tls://", "nats://", 1), append(options, nats.InProcessServer(a.InProcess)), nil
	}
	for text := range strings.SplitSeq(a.URL, ",") {
		text = strings.TrimSpace(text)
		if !strings.Contains(text, "://") {
			text = "nats://" + text
		}
		// The errors of a later step would quote what they take for a host, which may be half a password.
		if parsed, err := url.Parse(text); err != nil || strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@") {
			return "", nil, fmt.Errorf("the broker's URL cannot be read; use the form %s, and percent-encode any password", DefaultURL)
		}
	}
	if strings.ContainsAny(a.Domain, ".*> \t\r\n") {
		return "", nil, fmt.Errorf("--nats-domain is %q; give the one word that is the domain in the broker's jetstream block", a.Domain)
	}
	if (a.CertFile == "") != (a.KeyFile == "") {
		return "", nil, errors.New("--nats-cert and --nats-key go together")
	}
	if a.Fingerprint != "" {
		options = append(options, nats.Secure(pinned(a.Fingerprint)))
	}
	if a.CredsFile != "" {
		options = append(options, nats.UserCredentials(a.CredsFile))
	}
	if a.CAFile != "" {
		options = append(options, nats.RootCAs(a.CAFile))
	}
	if a.CertFile != "" {
		options = append(options, nats.ClientCert(a.CertFile, a.KeyFile))
	}
	return a.URL, options, nil
}

// IsLoopback reports whether a host name or address, without a port, can only mean this machine.
func IsLoopback(host string) bool {
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// Fingerprint gives the value of Address.Fingerprint for a certificate in DER form.
func Fingerprint(certificate []byte) string { return fmt.Sprintf("%x", sha256.Sum256(certificate)) }

func pinned(want string) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS12,
		InsecureSkipVerify: true, //nolint:gosec // The check below is stricter.
		VerifyConnection: func(state tls.ConnectionState) error {
			if got := Fingerprint(state.PeerCertificates[0].Raw); got != want {
				return fmt.Errorf("the broker's certificate has the SHA-256 %s, not %s", got, want)
			}
			return nil
		},
	}
}
