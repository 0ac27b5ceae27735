package shm

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

var errForeign = errors.New("the descriptor is not that shared memory")

// newSegment makes a memfd, which takes nothing of /dev/shm, and no memory until it is written.
func newSegment(label string, size int) (*segment, error) {
	// Some systems allow only memory that can never be run, and kernels before 6.3 do not know that flag.
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate(label, flags|unix.MFD_NOEXEC_SEAL)
	if errors.Is(err, unix.EINVAL) {
		fd, err = unix.MemfdCreate(label, flags)
	}
	if err != nil {
		return nil, fmt.Errorf("memfd_create: %w", err)
	}
	err = errors.Join(unix.Fchmod(fd, 0o600), unix.Ftruncate(fd, int64(size)))
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return mapOrClose(fd, size)
}

// openSegment opens a segment of another process. The kernel allows that only to the same user, and to root. On another
// host or in another container the numbers mean something else or nothing, so only the label, which is random, decides.
func openSegment(pid, descriptor int, label string, size int) (*segment, error) {
	// O_PATH pins the file without opening it, which for a device or a pipe could have an effect.
	pinned, err := unix.Open(fmt.Sprintf("/proc/%d/fd/%d", pid, descriptor), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pinned)
	path := fmt.Sprintf("/proc/self/fd/%d", pinned)
	if target, _ := os.Readlink(path); target != "/memfd:"+label+" (deleted)" {
		return nil, errForeign
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return mapOrClose(fd, size)
}

func mapOrClose(fd, size int) (*segment, error) {
	s, err := mapSegment(fd, size)
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return s, nil
}

// mapSegment takes over a descriptor if that is sealed memory of the given size, and otherwise leaves it alone.
func mapSegment(fd, size int) (*segment, error) {
	var stat unix.Stat_t
	found, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || found&seals != seals || unix.Fstat(fd, &stat) != nil || stat.Size != int64(size) {
		return nil, errForeign
	}
	memory, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mmap: %w", err)
	}
	_ = unix.Madvise(memory, unix.MADV_DONTDUMP) // A core dump would fill all of it.
	unix.CloseOnExec(fd)
	return &segment{file: os.NewFile(uintptr(fd), "shared memory"), memory: memory}, nil
}

func unmap(memory []byte) { _ = unix.Munmap(memory) }

// discard frees pages in every process that has them. If that fails, they only stay.
func (s *segment) discard(offset, size int) {
	_ = s.use(func(memory []byte) error { return unix.Madvise(memory[offset:offset+size], unix.MADV_REMOVE) })
}
