package gpu

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type fakeSensors struct {
	inUse int64
	fault error
	pids  map[int]int64
}

func (s *fakeSensors) used() (int64, error)     { return s.inUse, s.fault }
func (s *fakeSensors) processes() map[int]int64 { return s.pids }
func (*fakeSensors) activity(*Device)           {}

// testHost has one device of 8 GiB.
func testHost(t *testing.T) (*Host, *fakeSensors) {
	s := &fakeSensors{}
	return &Host{devices: []device{{uuid: "GPU-a", total: 8 * gib, sensors: s}}, ledger: ledger{filepath.Join(t.TempDir(), "locks")}}, s
}

func testReservation(t *testing.T, h *Host, name string, gibibytes int64) *Reservation {
	c := h.NewReservation(Request{Model: name, Queue: name, Need: needing(gibibytes)})
	t.Cleanup(c.Release)
	return c
}

func answerTo(t *testing.T, try func() (Answer, error)) Answer {
	t.Helper()
	answer, err := try()
	require.NoError(t, err)
	return answer
}

func TestTheNextLoadsOnceTheMemoryIsFree(t *testing.T) {
	h, s := testHost(t)
	holder, next, small := testReservation(t, h, "holder", 6), testReservation(t, h, "next", 7), testReservation(t, h, "small", 2)
	require.Equal(t, "GPU-a", answerTo(t, holder.Demand).Device)
	s.inUse = 6 * gib
	require.Equal(t, 1, h.Room(needing(2)))
	require.Zero(t, answerTo(t, next.Demand))
	require.Zero(t, answerTo(t, small.TakeFree), "it would be in the way of one that came first")
	asker, err := holder.Keep(Idle)
	require.NoError(t, err)
	require.Equal(t, "next", asker)

	holder.Release()
	require.Zero(t, answerTo(t, next.Demand))
	next.blockedSince = next.blockedSince.Add(-freeingTime)
	require.ErrorContains(t, answerTo(t, next.Demand).Shortage, "has 8GiB, with 6GiB used outside reservations")
	next.blockedSince = time.Time{}
	s.inUse = 0
	require.Equal(t, "GPU-a", answerTo(t, next.Demand).Device)
}

func TestAHolderThatLeftCannotComeBackFirst(t *testing.T) {
	h, s := testHost(t)
	holder, next := testReservation(t, h, "holder", 6), testReservation(t, h, "next", 6)
	answerTo(t, holder.Demand)
	s.inUse = 6 * gib
	answerTo(t, next.Demand)
	holder.Release()
	require.Zero(t, answerTo(t, holder.Demand))
	require.Zero(t, answerTo(t, next.Demand))
	s.inUse = 0
	require.Zero(t, answerTo(t, holder.Demand))
	require.Equal(t, "GPU-a", answerTo(t, next.Demand).Device)
}

func TestPlacersDoNotRace(t *testing.T) {
	h, _ := testHost(t)
	var placed atomic.Int32
	var placers sync.WaitGroup
	for i := range 16 {
		c := testReservation(t, h, fmt.Sprint(i), 2)
		placers.Go(func() {
			if answer, _ := c.TakeFree(); answer.Device != "" {
				placed.Add(1)
			}
		})
	}
	placers.Wait()
	require.EqualValues(t, 4, placed.Load())
	require.Len(t, h.Devices()[0].Holders, 4)
}

func TestTheFolder(t *testing.T) {
	h, _ := testHost(t)
	require.Equal(t, 2, h.Room(needing(4)))
	require.NoDirExists(t, h.ledger.dir, "reading makes nothing")
	c := testReservation(t, h, "a", 4)
	answerTo(t, c.Demand)
	for path, mode := range map[string]fs.FileMode{h.ledger.dir: fs.ModeDir | fs.ModeSticky | 0o777, c.file.Name(): 0o644} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, mode, info.Mode(), "other users need it")
	}

	dead := filepath.Join(h.ledger.dir, "dead"+entrySuffix)
	require.NoError(t, os.WriteFile(dead, []byte(`{"holds": "GPU-a", "need": {"exclusive": true}}`), 0o644))
	require.NoError(t, syscall.Mkfifo(filepath.Join(h.ledger.dir, "pipe"+entrySuffix), 0o644))
	require.Equal(t, 1, h.Room(needing(4)))
	require.NoFileExists(t, dead)

	require.NoError(t, os.RemoveAll(h.ledger.dir))
	_, err := c.Keep(Loading)
	require.NoError(t, err)
	require.Equal(t, 1, h.Room(needing(4)), "a holder restores what was cleaned away")

	h.ledger.dir = filepath.Join(c.file.Name(), "below-a-file")
	require.ErrorContains(t, h.CheckLocks(), LocksVariable)
}

func TestADeviceThatStopsAnsweringIsFull(t *testing.T) {
	h, s := testHost(t)
	s.fault = errors.New("GPU is lost")
	require.Zero(t, h.Room(needing(1)))
	require.Nil(t, h.Devices()[0].MemoryUsed)
	require.ErrorContains(t, h.CouldFit(needing(9)), "cannot be read: GPU is lost")
}

func TestVisibleDevices(t *testing.T) {
	all := []device{{uuid: "GPU-aa11"}, {uuid: "GPU-ab22"}, {uuid: "GPU-cc33"}}
	for list, want := range map[string]struct{ devices, problem string }{
		"2,0":             {"GPU-cc33 GPU-aa11 ", ""},
		"GPU-AB, GPU-c,1": {"GPU-ab22 GPU-cc33 ", ""},
		"1,":              {"GPU-ab22 ", ""},
		"":                {"", "is empty"},
		"-1":              {"", `up to "-1"`},
		"0,3,1":           {"GPU-aa11 ", `up to "3", which names 0 of the 3 GPUs`},
		"GPU-a":           {"", "names 2 of the 3 GPUs"},
		"NoDevFiles":      {"", "names 0 of the 3 GPUs"},
		"MIG-1234":        {"", "is a MIG instance"},
	} {
		chosen, err := visible(all, list)
		var got strings.Builder
		for _, d := range chosen {
			got.WriteString(d.uuid + " ")
		}
		if require.Equal(t, want.devices, got.String(), list); want.problem == "" {
			require.NoError(t, err, list)
		} else {
			require.ErrorContains(t, err, want.problem, list)
		}
	}
}
