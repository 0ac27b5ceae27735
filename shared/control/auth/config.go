package auth

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
)

// Config is what guards a listener: the gateway's or the embedded broker's.
type Config struct {
	// KeysFile lists who may come in. Without it, anyone may.
	KeysFile string
	// CertFile and KeyFile are in PEM, and turn on TLS.
	CertFile, KeyFile string
	// Insecure allows listening beyond loopback without credentials.
	Insecure bool
}

// TLS gives nil where no certificate was named.
func (c Config) TLS() (*tls.Config, error) {
	if c.CertFile == "" && c.KeyFile == "" {
		return nil, nil
	}
	if c.CertFile == "" || c.KeyFile == "" {
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	certificate, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("reading --tls-cert and --tls-key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}, nil
}

// WarnIfClear is for a listener beyond loopback that has no TLS.
func (c Config) WarnIfClear(log *slog.Logger, address string) {
	if c.KeysFile != "" && c.CertFile == "" {
		log.Warn("keys cross the network in the clear; add --tls-cert and --tls-key, unless a proxy does TLS", "address", address)
	}
}
