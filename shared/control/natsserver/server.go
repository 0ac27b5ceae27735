// Package natsserver runs the embedded NATS server, decides who may connect to it, and watches its disk.
// Package broker is the client, for this server or any other.
package natsserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

// maxPayload is the most that the server allows without a warning. The mesh itself
// stays under 1 MiB; this spares NATS callers the payload bucket for most photos.
const maxPayload = 8 << 20

// Sync says when the broker forces its writes to disk.
type Sync string

// The sync policies.
const (
	// SyncAlways syncs before each acknowledgement, so that stored work survives a power cut.
	SyncAlways Sync = "always"
	// SyncInterval syncs every two minutes. Stored work still survives a killed process.
	SyncInterval Sync = "interval"
)

// Config sets up an embedded broker. Listen, DataDir and Sync override File.
type Config struct {
	// Listen is host:port, where port 0 picks a free one. Empty means File's, or else broker.DefaultListen.
	Listen string
	// DataDir holds the streams. Empty means File's, or else DefaultDataDir.
	DataDir        string
	DefaultDataDir string
	// Sync is SyncAlways when empty.
	Sync Sync
	// File is an optional nats-server configuration file.
	File string
	// Access is the alternative to File's authorization and tls.
	Access auth.Config
	// PeerUser is peer.User when nil. It is for tests that have only one user to run as.
	PeerUser func(client, server netip.AddrPort) (uid int, err error)
}

// Server is a running embedded broker.
type Server struct {
	// server is replaced when the broker restarts itself, from a copy of options.
	server   atomic.Pointer[server.Server]
	options  *server.Options
	log      *slog.Logger
	dataLock *flock.Flock
	// keys is nil for a broker without a keys file.
	keys *keyCheck
	// own is the key of the broker's own process. It is empty where the configuration file decides who may connect.
	own    string
	relays *relays
	// fingerprint is that of the broker's certificate, if Access names one.
	fingerprint string
	// writeFailed is set once the running server has given up a stream because the disk was full.
	writeFailed  atomic.Bool
	stopWatching func()
}

// Start returns once the broker accepts connections.
func Start(ctx context.Context, config Config, log *slog.Logger) (*Server, error) {
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	s := &Server{options: options, log: log, relays: &relays{log: log}}
	if err := s.guard(options, config, log); err != nil {
		return nil, err
	}
	disk := newDiskWatcher(s)
	s.dataLock, err = lockData(options.StoreDir)
	if err != nil {
		return nil, err
	}
	if err := s.launch(ctx); err != nil {
		return nil, errors.Join(err, s.dataLock.Close())
	}
	if address, ok := s.server.Load().Addr().(*net.TCPAddr); ok {
		options.Port = address.Port // A restart must not pick another.
	}
	ctx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { disk.run(ctx) })
	if s.keys != nil {
		watching.Go(func() { s.keys.watch(ctx, s.server.Load, log) })
	}
	s.stopWatching = func() { stop(); watching.Wait() }
	return s, nil
}

// launch starts a NATS server, and returns once that accepts connections.
func (s *Server) launch(ctx context.Context) error {
	fresh, err := server.NewServer(s.options.Clone())
	if err != nil {
		return fmt.Errorf("configuring the broker: %w", err)
	}
	s.server.Store(fresh)
	s.relays.serve(fresh)
	s.writeFailed.Store(false)
	logger := &serverLogger{log: s.log, fatal: make(chan error, 1), writeFailed: &s.writeFailed}
	fresh.SetLogger(logger, false, false)
	fresh.Start()
	for !fresh.ReadyForConnections(50 * time.Millisecond) {
		select {
		case err = <-logger.fatal:
		case <-ctx.Done():
			err = context.Cause(ctx)
		default:
			continue
		}
		s.shutDown()
		return fmt.Errorf("starting the broker: %w", err)
	}
	return nil
}

// shutDown stops the NATS server, if it runs, and waits until its data is written.
func (s *Server) shutDown() {
	running := s.server.Load()
	if running.JetStreamIsClustered() {
		running.LameDuckShutdown() // It hands over the streams that it leads, which spares them an election.
	}
	s.relays.close()
	running.Shutdown()
	running.WaitForShutdown()
}

// URL is where other processes reach the broker.
func (s *Server) URL() string { return s.server.Load().ClientURL() }

// DataDir is where the broker keeps its streams.
func (s *Server) DataDir() string { return s.options.StoreDir }

// Address reaches the broker from this process, without a socket.
// Its URL and Fingerprint let a child process in too, as an operator.
func (s *Server) Address() broker.Address {
	address := broker.Address{URL: s.URL(), Fingerprint: s.fingerprint, InProcess: s}
	if s.own != "" {
		address.URL = strings.Replace(address.URL, "://", "://"+s.own+"@", 1)
	}
	return address
}

// InProcessConn implements nats.InProcessConnProvider. It fails while the broker restarts, and the client tries again.
func (s *Server) InProcessConn() (net.Conn, error) {
	running := s.server.Load()
	if !running.ReadyForConnections(100 * time.Millisecond) {
		return nil, nats.ErrNoServers
	}
	return running.InProcessConn()
}

// Close stops the broker and waits until its data is written.
func (s *Server) Close() {
	s.stopWatching()
	s.shutDown()
	_ = s.dataLock.Close()
}

func (c Config) options() (*server.Options, error) {
	options := &server.Options{}
	if c.File != "" {
		if err := options.ProcessConfigFile(c.File); err != nil {
			return nil, fmt.Errorf("reading the broker's configuration: %w", err)
		}
	}
	options.JetStream = true
	options.NoSigs = true // The server's own handlers would exit the process.
	if options.MaxPayload == 0 {
		options.MaxPayload = maxPayload
	}
	tuneForFaults(options)
	if c.DataDir != "" {
		options.StoreDir = c.DataDir
	} else if options.StoreDir == "" {
		options.StoreDir = c.DefaultDataDir
	}
	switch c.Sync {
	case SyncAlways, "":
		options.SyncAlways = true
	case SyncInterval:
		options.SyncAlways = false
	default:
		return nil, fmt.Errorf("--sync is %q; use %q or %q", c.Sync, SyncAlways, SyncInterval)
	}
	if !options.SyncAlways && options.ServerName == "" {
		options.ServerName = nuid.Next() + broker.UnsyncedSuffix
	}
	return options, c.setListen(options)
}

// tuneForFaults shortens the server's defaults, which are minutes, where its file says nothing.
func tuneForFaults(options *server.Options) {
	// A frozen process takes its share of NATS callers until its connection is dropped.
	options.PingInterval = cmp.Or(options.PingInterval, 10*time.Second)
	if options.Cluster.Port == 0 {
		return
	}
	options.Cluster.PingInterval = cmp.Or(options.Cluster.PingInterval, 3*time.Second)
	options.Cluster.MaxPingsOut = cmp.Or(options.Cluster.MaxPingsOut, 3)
	if options.LameDuckDuration == 0 && options.LameDuckGracePeriod == 0 {
		options.LameDuckDuration, options.LameDuckGracePeriod = 500*time.Millisecond, 100*time.Millisecond
	}
}

func (c Config) setListen(options *server.Options) error {
	if c.Listen != "" {
		host, port, err := net.SplitHostPort(c.Listen)
		if err == nil {
			options.Port, err = strconv.Atoi(port)
		}
		if err != nil {
			return fmt.Errorf("--listen is %q; use host:port, as in %s", c.Listen, broker.DefaultListen)
		}
		options.Host = cmp.Or(host, net.IPv4zero.String())
		if options.Port == 0 {
			options.Port = server.RANDOM_PORT
		}
	} else if options.Host == "" {
		options.Host = "127.0.0.1"
	}
	return nil
}

// lockData keeps a second broker out of the folder; two would corrupt it.
func lockData(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the data folder (choose another with --data): %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("locking the data folder: %w", err)
	}
	if !locked {
		return nil, fmt.Errorf("another broker is using the data folder %s; stop it, or choose another with --data", dir)
	}
	return lock, nil
}

// serverLogger passes on the server's warnings and errors. A fatal one, such as
// a port in use, becomes Start's error.
type serverLogger struct {
	log         *slog.Logger
	fatal       chan error
	writeFailed *atomic.Bool
}

func (l *serverLogger) Noticef(format string, args ...any) { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l *serverLogger) Warnf(format string, args ...any)   { l.log.Warn(fmt.Sprintf(format, args...)) }
func (l *serverLogger) Debugf(string, ...any)              {}
func (l *serverLogger) Tracef(string, ...any)              {}

func (l *serverLogger) Errorf(format string, args ...any) {
	if reportsFullDisk(format, args) {
		l.writeFailed.Store(true)
	}
	l.log.Error(fmt.Sprintf(format, args...))
}

func (l *serverLogger) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
		l.Errorf(format, args...)
	}
}
