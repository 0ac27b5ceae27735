package natsserver

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// When a write fails on a full disk, NATS gives the stream up until the server is restarted, and answers nothing more
// that is sent to it. So the broker watches its disk. It tells the mesh how much room there is, which stops new tasks
// before the disk is full, and it tells when the disk is full all the same. If a write has failed, it restarts its
// NATS server once there is room again, which to the mesh is a restart like any other.
const (
	// The disk counts as full with less than fullBelow bytes free. The mesh is told to leave diskMargin free.
	fullBelow  = 8 << 20
	diskMargin = 16 << 20
	// trialSize is what a write must manage before a restart.
	trialSize = 1 << 20
)

// diskWatcher belongs to the goroutine of run.
type diskWatcher struct {
	server *Server
	login  nats.Option
	// automatic means that the configuration sets no storage limit, so that it follows from the disk.
	automatic bool
	report    wire.StorageReport
	// conn is nil until the watcher has signed in to the running server.
	conn   *nats.Conn
	called chan *nats.Msg
}

// newDiskWatcher comes before the server's start, since it may add a user to the options.
func newDiskWatcher(s *Server) *diskWatcher {
	w := &diskWatcher{server: s, login: s.reporterLogin(), automatic: s.options.JetStreamMaxStore <= 0, called: make(chan *nats.Msg, 1)}
	if s.options.Cluster.Port != 0 {
		w.report.Broker = s.options.ServerName
	}
	return w
}

// reporterLogin finds a way for the broker to sign in to itself. With accounts, an operator or a hashed password in the
// configuration file there may be none. The broker then still recovers, and the mesh treats it as any other NATS server.
func (s *Server) reporterLogin() nats.Option {
	o := s.options
	switch {
	case s.own != "":
		return nats.Token(s.own)
	case slices.ContainsFunc(o.Users, func(user *server.User) bool { return user.Account == nil }):
		user := &server.User{
			Username: ownUser, Password: auth.NewSecret(),
			Permissions: confined([]string{wire.StorageSubject}, wire.StorageCallSubject),
		}
		o.Users = append(o.Users, user)
		return nats.UserInfo(user.Username, user.Password)
	case o.Username != "":
		return nats.UserInfo(o.Username, o.Password)
	case o.Authorization != "":
		return nats.Token(o.Authorization)
	case namesUsers(o):
		return nil
	default:
		return nats.Token("")
	}
}

func (w *diskWatcher) run(ctx context.Context) {
	defer w.signOut()
	ticker := time.NewTicker(broker.ReportInterval)
	defer ticker.Stop()
	for {
		if reason := w.look(); reason != "" {
			w.restart(ctx, reason)
			w.look()
		}
		w.publish()
		select {
		case <-ticker.C:
		case <-w.called:
		case <-ctx.Done():
			return
		}
	}
}

// look brings the report up to date. It returns a reason if the server should be restarted now.
func (w *diskWatcher) look() (reason string) {
	s := w.server
	free, failed := freeBytes(s.DataDir()), s.writeFailed.Load()
	full := failed || free < fullBelow
	if full && !w.report.DiskFull {
		s.log.Error("the disk is full; the broker goes on by itself once space is freed", "folder", s.DataDir())
	} else if !full && w.report.DiskFull {
		s.log.Info("the disk has room again")
	}
	w.report.DiskFull = full
	if failed && free >= diskMargin && canWrite(s.DataDir()) {
		reason = "a write failed while the disk was full"
	}
	// A cluster's server turns JetStream off after a failed write.
	state, err := s.server.Load().Jsz(nil)
	if err != nil || state.Disabled {
		return reason
	}
	limit, used := state.Config.MaxStore, int64(state.Store)
	w.report.Limit = max(min(limit, used+free-diskMargin), 0)
	if !w.automatic {
		return reason
	}
	// NATS takes three quarters of the room that it finds at its start, and cannot change that while it runs. A
	// restart must not lower the limit, and a limit that was set while the disk was crowded must not stay for ever.
	fitting := (used + free) / 4 * 3
	s.options.JetStreamMaxStore = max(limit, fitting)
	tight := max(used, int64(state.ReservedStore)) >= limit/2
	if !failed && tight && free != unknownFree && fitting > limit+limit/4+diskMargin {
		return "the disk has much more room than at the start"
	}
	return reason
}

// restart returns when a new server runs, or ctx has ended.
func (w *diskWatcher) restart(ctx context.Context, reason string) {
	s := w.server
	s.log.Warn("restarting the broker", "reason", reason)
	w.signOut()
	s.shutDown()
	for ctx.Err() == nil {
		err := s.launch(ctx)
		if err == nil {
			return
		}
		s.log.Error("the broker has not restarted; trying again", "error", err)
		_ = broker.Sleep(ctx, broker.ReportInterval)
	}
}

func (w *diskWatcher) publish() {
	if w.conn == nil || w.conn.IsClosed() {
		w.signIn()
	}
	if w.conn != nil {
		body, _ := json.Marshal(w.report)             // Its fields always encode.
		_ = w.conn.Publish(wire.StorageSubject, body) // The next follows shortly.
	}
}

func (w *diskWatcher) signIn() {
	w.signOut()
	if w.login == nil {
		return
	}
	conn, err := nats.Connect("", w.login, nats.InProcessServer(w.server), nats.Name("jetinfer storage"), nats.NoReconnect(),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})) // Calls that overflow are answered by one report.
	if errors.Is(err, nats.ErrAuthorization) {
		w.login = nil
		w.server.log.Warn("the broker cannot sign in to itself, so it does not tell the mesh how full its disk is")
	}
	if err == nil {
		w.conn = conn
		_, _ = conn.ChanSubscribe(wire.StorageCallSubject, w.called) // Or callers wait for the next report.
	}
}

func (w *diskWatcher) signOut() {
	if w.conn != nil {
		w.conn.Close()
		w.conn = nil
	}
}

// unknownFree stands for the room on a file system that does not tell.
const unknownFree = math.MaxInt64 / 2

func freeBytes(dir string) int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil || disk.Blocks == 0 {
		return unknownFree
	}
	return int64(min(disk.Bavail*uint64(disk.Bsize), unknownFree))
}

// canWrite finds what the count of free bytes does not show: a quota, or a lack of inodes.
func canWrite(dir string) bool {
	file, err := os.Create(filepath.Join(dir, "write-test"))
	if err != nil {
		return false
	}
	defer os.Remove(file.Name())
	noise := make([]byte, trialSize)
	_, _ = rand.Read(noise)
	_, err = file.Write(noise)
	return errors.Join(err, file.Sync(), file.Close()) == nil
}

// reportsFullDisk recognizes the log line with which a part of NATS gives up, since nothing else tells of that.
// Other lines quote what clients have sent, and must not be able to cause a restart.
func reportsFullDisk(format string, args []any) bool {
	fromStore := slices.ContainsFunc([]string{"Filestore [", "RAFT [", "JetStream "}, func(part string) bool { return strings.HasPrefix(format, part) })
	if !fromStore || !strings.Contains(strings.ToLower(format), "critical write error") {
		return false
	}
	return slices.ContainsFunc(args, func(arg any) bool {
		err, ok := arg.(error) // NATS does not always wrap the cause.
		return ok && (strings.Contains(err.Error(), syscall.ENOSPC.Error()) || strings.Contains(err.Error(), syscall.EDQUOT.Error()))
	})
}
