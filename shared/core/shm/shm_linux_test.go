package shm

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const patience, poll = time.Minute, 10 * time.Millisecond

func filled(value byte, size int) []tensor.Tensor {
	return []tensor.Tensor{tensor.New("x", tensor.Shape{size}, bytes.Repeat([]byte{value}, size))}
}

func put(t testing.TB, e *Exchange, tensors []tensor.Tensor) string {
	t.Helper()
	handle, ok := e.Put(tensors)
	require.True(t, ok)
	return handle
}

func newPair(t testing.TB) (sender, reader *Exchange) {
	t.Helper()
	sender, reader = &Exchange{}, &Exchange{}
	require.True(t, reader.Open(sender.Address()))
	return sender, reader
}

func held(t *testing.T, file *os.File) int {
	var stat unix.Stat_t
	assert.NoError(t, unix.Fstat(int(file.Fd()), &stat))
	return int(stat.Blocks) * 512
}

func TestTensorsAreTakenOnceAndAreTheReadersOwn(t *testing.T) {
	sender, reader := newPair(t)
	handle := put(t, sender, filled(1, MinSize))
	first, err := reader.Take(handle)
	require.NoError(t, err)
	next := put(t, sender, filled(2, MinSize))
	require.Len(t, sender.arena.slots, 1, "the place is used again")

	_, err = reader.Take(handle)
	require.ErrorIs(t, err, ErrGone)
	reader.Discard(handle)
	second, err := reader.Take(next)
	require.NoError(t, err)
	reader.sweep(time.Now().Add(2 * peerLife))
	require.Empty(t, reader.peers)
	require.Equal(t, filled(1, MinSize), first)
	require.Equal(t, filled(2, MinSize), second)
}

func TestALateReaderNeverGetsAnotherMessage(t *testing.T) {
	sender, reader := newPair(t)
	var readers sync.WaitGroup
	for i := range 300 {
		want := filled(byte(i), 4*MinSize)
		handle := put(t, sender, want)
		readers.Go(func() {
			if got, err := reader.Take(handle); err != nil {
				assert.ErrorIs(t, err, ErrGone)
			} else {
				assert.True(t, bytes.Equal(want[0].Data, got[0].Data))
			}
		})
		sender.arena.mu.Lock()
		sender.arena.reclaim(time.Now().Add(slotLife))
		assert.Empty(t, sender.arena.slots)
		sender.arena.mu.Unlock()
	}
	readers.Wait()
}

func TestAnArenaIsBounded(t *testing.T) {
	sender, _ := newPair(t)
	require.Nil(t, sender.arena.reserve(arenaRoom+1))
	for range maxSlots {
		require.NotNil(t, sender.arena.reserve(MinSize))
	}
	_, ok := sender.Put(filled(1, MinSize))
	require.False(t, ok)
}

func TestOnlyTheRightMemoryOpens(t *testing.T) {
	sender, other := &Exchange{}, &Exchange{}
	pipe, writer, err := os.Pipe()
	require.NoError(t, err)
	defer pipe.Close()
	defer writer.Close()
	right := sender.Address()
	// On another host, the same numbers may be those of another jetinfer, of any file, or of nothing.
	for _, descriptor := range []int{other.Address().Descriptor, int(pipe.Fd()), 1 << 20} {
		require.False(t, other.Open(Address{ID: right.ID, PID: right.PID, Descriptor: descriptor}))
	}
	require.False(t, other.Open(Address{}))
	_, err = other.Take(put(t, sender, filled(1, MinSize)))
	require.ErrorIs(t, err, ErrGone)
}

func TestMemoryIsPrivateNamelessAndKeepsItsSize(t *testing.T) {
	sender, _ := newPair(t)
	window := NewWindow()
	defer window.Close()
	for _, file := range []*os.File{sender.arena.segment.file, window.File()} {
		var stat unix.Stat_t
		require.NoError(t, unix.Fstat(int(file.Fd()), &stat))
		require.EqualValues(t, 0o600, stat.Mode&0o777)
		require.Zero(t, stat.Nlink)
		require.ErrorIs(t, file.Truncate(0), os.ErrPermission)
	}
}

func TestAFaultIsAnError(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/empty")
	require.NoError(t, err)
	memory, err := unix.Mmap(int(file.Fd()), 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	s := &segment{file: file, memory: memory}
	defer s.close()
	require.ErrorIs(t, s.use(func(memory []byte) error { _, err := copyOut(memory, 0, page); return err }), errFault)
}

func TestIdleMemoryIsGivenBack(t *testing.T) {
	t.Parallel()
	const size = 4 << 20
	sender, reader := newPair(t)
	parent, child := newWindows(t)
	handle := put(t, sender, filled(1, size))
	offset, length, _ := parent.Put(make([]byte, size))
	files := []*os.File{sender.arena.segment.file, parent.File()}
	for _, file := range files {
		require.GreaterOrEqual(t, held(t, file), size)
	}
	reader.Discard(handle)
	_, err := child.Take(uint64(offset), uint64(length))
	require.NoError(t, err)
	for _, file := range files {
		require.Eventually(t, func() bool { return held(t, file) < size }, patience, poll)
	}
}

const senderVariable = "JETINFER_TEST_SENDER"

type offer struct {
	Address Address
	Handle  string
}

func TestMain(m *testing.M) {
	if os.Getenv(senderVariable) == "" {
		os.Exit(m.Run()) //nolint:forbidigo // It is the tests' main.
	}
	var sender Exchange
	handle, _ := sender.Put(filled(7, MinSize))
	text, _ := json.Marshal(offer{sender.Address(), handle})
	fmt.Println(string(text))
	_, _ = os.Stdin.Read(make([]byte, 1))
}

func TestAKilledSenderHarmsNoReaderAndLeavesNothing(t *testing.T) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), senderVariable+"=1")
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, err := bufio.NewReader(output).ReadBytes('\n')
	require.NoError(t, err)
	var o offer
	require.NoError(t, json.Unmarshal(line, &o))
	var reader Exchange
	require.True(t, reader.Open(o.Address))
	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())

	got, err := reader.Take(o.Handle)
	require.NoError(t, err)
	require.Equal(t, filled(7, MinSize), got)
	reader.sweep(time.Now().Add(2 * peerLife))
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	require.NotContains(t, string(maps), o.Address.ID)
	require.False(t, reader.Open(o.Address))
}

func newWindows(t *testing.T) (parent, child *Window) {
	parent = NewWindow()
	t.Cleanup(parent.Close)
	_, _, ok := parent.Put(make([]byte, MinSize))
	require.False(t, ok, "the child has not said that it has the window")
	inherited, err := unix.Dup(int(parent.File().Fd()))
	require.NoError(t, err)
	child = InheritWindow(inherited)
	t.Cleanup(child.Close)
	return parent, child
}

func TestAWindowKeepsWhatWasNotTaken(t *testing.T) {
	parent, child := newWindows(t)
	for _, sides := range [][2]*Window{{parent, child}, {child, parent}} {
		from, to := sides[0], sides[1]
		var offsets []int
		for i := range 3 {
			offset, _, ok := from.Put([]byte{byte(i)}, make([]byte, MinSize))
			require.True(t, ok)
			offsets = append(offsets, offset)
		}
		_, _, ok := from.Put(make([]byte, WindowHalf))
		require.False(t, ok)
		for i, offset := range offsets {
			message, err := to.Take(uint64(offset), MinSize+1)
			require.NoError(t, err)
			require.EqualValues(t, i, message[0])
		}
		offset, _, _ := from.Put(make([]byte, MinSize))
		require.Zero(t, offset)
	}
	_, err := parent.Take(WindowHalf-1, 2)
	require.ErrorIs(t, err, errBounds)
	parent.Close()
	_, err = parent.Take(0, 1)
	require.ErrorIs(t, err, errClosed)
}

func FuzzTake(f *testing.F) {
	sender, reader := newPair(f)
	prefix := handlePrefix + sender.Address().ID
	for _, numbers := range []string{".0.0", ".-1.1", ".1024.1", "", ".0.1"} {
		f.Add(numbers)
	}
	f.Fuzz(func(t *testing.T, numbers string) {
		reader.Discard(prefix + numbers)
		_, err := reader.Take(prefix + numbers)
		require.ErrorIs(t, err, ErrGone)
	})
}
