package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/jetinfer/jetinfer/services/ensemble"
	"github.com/jetinfer/jetinfer/services/gateway"
	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/control/natsserver"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

func addNATSFlag(flags *pflag.FlagSet, address *broker.Address) {
	flags.StringVar(&address.URL, "nats", broker.DefaultURL, "`URL` of the broker, or several separated by commas; it may hold a key, as in nats://KEY@host")
	addNATSIdentityFlags(flags, address)
}

func addNATSIdentityFlags(flags *pflag.FlagSet, address *broker.Address) {
	flags.StringVar(&address.Domain, "nats-domain", "", "JetStream `domain` that holds the mesh; needed behind a leaf node")
	flags.StringVar(&address.CredsFile, "nats-creds", "", "`file` with a NATS user's JWT and seed")
	flags.StringVar(&address.CAFile, "nats-ca", "", "PEM `file` with the authorities to trust for the broker's certificate")
	flags.StringVar(&address.CertFile, "nats-cert", "", "PEM `file` with a certificate, for a broker that asks for one")
	flags.StringVar(&address.KeyFile, "nats-key", "", "PEM `file` with the private key of --nats-cert")
	// The replicas that `up` starts need this: its certificate is made out to public names, by an authority unknown here.
	flags.StringVar(&address.Fingerprint, "nats-fingerprint", "", "")
	flags.Lookup("nats-fingerprint").Hidden = true
}

func addCopiesFlag(flags *pflag.FlagSet, copies *int) {
	flags.Var((*copiesFlag)(copies), "replicas",
		"`number` of copies of each stream on a NATS cluster; only push and up change that of a mesh that exists (default: the mesh's; for a new one, 3 on three or more servers, else 1)")
}

func addFollowLinksFlag(flags *pflag.FlagSet, follow *bool) {
	flags.BoolVar(follow, "follow-links", false, "take what symbolic links lead to, even outside DIR or in files that are left out, such as .env")
}

func addNodeFlags(flags *pflag.FlagSet, config *node.Config) {
	addCopiesFlag(flags, &config.Copies)
	flags.DurationVar(&config.DrainTimeout, "drain-timeout", node.DefaultDrainTimeout, "how long accepted work may go on after SIGTERM")
	flags.Var(directFlag{config}, "direct", "on sends live requests straight to a replica that has room, and off sends all through the queue")
	config.MaxRequestSize = ingress.DefaultMaxRequestSize
	flags.Var((*sizeFlag)(&config.MaxRequestSize), "max-request-size", "largest body that a caller may send")
	config.RequestMemory = ingress.DefaultRequestMemory
	flags.Var((*sizeFlag)(&config.RequestMemory), "request-memory", "most that callers' requests and answers may take together; four of the largest bodies always fit")
}

// directFlag is --direct.
type directFlag struct{ config *node.Config }

func (f directFlag) Type() string { return "on|off" }

func (f directFlag) String() string {
	if f.config.QueueOnly {
		return "off"
	}
	return "on"
}

func (f directFlag) Set(value string) error {
	if value != "on" && value != "off" {
		return errors.New("use on or off")
	}
	f.config.QueueOnly = value == "off"
	return nil
}

func addGatewayFlags(flags *pflag.FlagSet, config *gateway.Config) {
	flags.StringVar(&config.HTTP, "http", gateway.DefaultHTTP, "`host:port` for HTTP; port 0 picks a free one")
	config.GRPC, config.GRPCOptional = gateway.DefaultGRPC, true
	flags.Var(grpcFlag{config}, "grpc", "`host:port` for gRPC, or off; port 0 picks a free one")
	flags.StringSliceVar(&config.AllowedHosts, "allow-host", nil, "further host `names` to answer to, as behind a proxy")
	flags.BoolVar(&config.AllowUnload, "allow-unload", false, "let anyone load and unload models, though there is --insecure or --allow-host and no --keys")
	flags.BoolVar(&config.SharedMemory, "shared-memory", false, "let callers keep tensors in /dev/shm, where each can then read and write all that the gateway can")
	flags.StringVar(&config.ServerName, "server-name", gateway.DefaultServerName, "the name in the server's metadata, for clients that insist on another, such as triton")
	flags.BoolVar(&config.TritonMetrics, "triton-metrics", false, "add Triton's nv_inference_* and nv_gpu_* names to /metrics")
	flags.StringSliceVar(&config.WebhookHosts, "webhook-host", nil, "`hosts`, with their ports if any, that tasks' webhooks may go to")
	flags.StringVar(&config.WebhookSecret, "webhook-secret", "", "`key` that signs webhooks; better given as JETINFER_WEBHOOK_SECRET")
}

func addCallbacksFlag(flags *pflag.FlagSet, callbacks *string) {
	flags.StringVar(callbacks, "callbacks", ensemble.CallbacksPool, "the `way` that an ensemble's step callbacks run: pool or inline")
}

func addAccessFlags(flags *pflag.FlagSet, config *auth.Config) {
	flags.StringVar(&config.KeysFile, "keys", "", "YAML `file` with the keys that callers must show; jetinfer key makes its entries")
	flags.StringVar(&config.CertFile, "tls-cert", "", "PEM `file` with the certificate chain to serve TLS with")
	flags.StringVar(&config.KeyFile, "tls-key", "", "PEM `file` with the private key of --tls-cert")
	flags.BoolVar(&config.Insecure, "insecure", false, "listen beyond loopback without credentials")
}

func addBrokerFlags(flags *pflag.FlagSet, config *natsserver.Config) {
	flags.StringVar(&config.Listen, "listen", "", "`host:port` for NATS; port 0 picks a free one (default "+broker.DefaultListen+")")
	flags.StringVar(&config.DataDir, "data", "", "`folder` for models and tasks (default: under ~/.local/share/jetinfer)")
	flags.StringVar((*string)(&config.Sync), "sync", string(natsserver.SyncAlways),
		"`when` to sync: always, so that accepted tasks survive a power cut, or interval, which is faster")
}

// setDefaultDataDir picks the named folder among the user's data, in case nothing else names one.
func setDefaultDataDir(config *natsserver.Config, name string) error {
	root := os.Getenv("XDG_DATA_HOME")
	if root == "" && config.DataDir == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return fmt.Errorf("finding a data folder (name one with --data): %w", err)
		}
		root = filepath.Join(home, ".local", "share")
	}
	config.DefaultDataDir = filepath.Join(root, "jetinfer", name)
	return nil
}

// grpcFlag insists only on an address that was asked for, so that several gateways can start on one host without it.
type grpcFlag struct{ config *gateway.Config }

func (f grpcFlag) Set(address string) error {
	if address == "off" {
		address = ""
	}
	f.config.GRPC, f.config.GRPCOptional = address, false
	return nil
}

func (f grpcFlag) String() string { return f.config.GRPC }
func (grpcFlag) Type() string     { return "address" }

type copiesFlag int

func (c *copiesFlag) Set(text string) error {
	copies, err := strconv.Atoi(text)
	if err != nil || copies < 1 || copies > broker.MaxCopies {
		return fmt.Errorf("use a number from 1 to %d", broker.MaxCopies)
	}
	*c = copiesFlag(copies)
	return nil
}

func (c *copiesFlag) String() string { return strconv.Itoa(int(*c)) }
func (*copiesFlag) Type() string     { return "int" }

type sizeFlag spec.Size

func (s *sizeFlag) Set(text string) error {
	size, ok := spec.ParseSize(text)
	if !ok || size <= 0 || size > 64*spec.GiB {
		return errors.New("use a size such as 64MiB, up to 64GiB")
	}
	*s = sizeFlag(size)
	return nil
}

func (s *sizeFlag) String() string { return spec.Size(*s).String() }
func (*sizeFlag) Type() string     { return "size" }
