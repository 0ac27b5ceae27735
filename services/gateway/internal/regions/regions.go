// Package regions keeps the regions of Triton's system shared memory extension: parts of POSIX shared memory
// objects that callers on the gateway's host have registered, and in which their tensors then lie.
//
// The objects are read and written as files, and never mapped. A caller can shrink one at any time, which would
// end a process that touches its mapping. jetinfer's own shared memory has no name, so no key can lead to it.
package regions

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

const (
	// SystemDir is where Linux keeps what shm_open makes.
	SystemDir = "/dev/shm"
	// Each region holds a descriptor.
	maxPerHolder = 1024
	maxRegions   = 4096
	maxNameSize  = 255
)

var (
	errOff = infer.Errorf(infer.Unsupported, "shared memory is off, so tensors travel in the messages; start the gateway with --shared-memory to turn it on")
	// ErrCUDA refuses a region on a GPU.
	ErrCUDA = infer.Errorf(infer.Unsupported, "CUDA shared memory is not supported, since a replica may be on another host; use system shared memory")
)

// Table has one gateway's regions. Each holder of a key has names of its own. A nil Table refuses everything.
type Table struct {
	dir string

	mu      sync.RWMutex // guards the rest
	regions map[regionKey]*region
}

type regionKey struct{ holder, name string }

// Region is what a caller has registered. Its JSON form is public.
type Region struct {
	Name string `json:"name"`
	codec.Registration
}

type region struct {
	Region
	file *os.File
	// identity tells the object from one that was later made under its name.
	identity fs.FileInfo
}

// NewTable returns an empty table for the objects in dir.
func NewTable(dir string) *Table { return &Table{dir: dir, regions: map[regionKey]*region{}} }

// Check says why there can be no regions, if the table is nil.
func (t *Table) Check() error {
	if t == nil {
		return errOff
	}
	return nil
}

// Register adds a region. An object belongs to the first holder who registers a part of it, until no such part is left.
func (t *Table) Register(holder, name string, request codec.Registration) error {
	if err := t.Check(); err != nil {
		return err
	}
	if name == "" || len(name) > maxNameSize {
		return invalid("a region's name must have 1 to %d bytes", maxNameSize)
	}
	file, err := t.open(request.Key)
	if err != nil {
		return err
	}
	r := &region{Region: Region{name, request}, file: file}
	r.identity, err = file.Stat()
	if err == nil {
		err = t.add(holder, r)
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	return nil
}

// open takes a key as shm_open does: one name, with or without slashes before it.
func (t *Table) open(key string) (*os.File, error) {
	name := strings.TrimLeft(key, "/")
	switch {
	case name == "" || name == "." || name == ".." || len(key) > maxNameSize || strings.ContainsAny(name, "/\x00"):
		return nil, invalid(`the key %.200q is not the name of a shared memory object, such as "/inputs"`, key)
	case strings.HasPrefix(name, "sem."):
		return nil, invalid("the key %q names a semaphore", key)
	}
	// Anyone may put a link or a pipe into the folder.
	file, err := os.OpenFile(filepath.Join(t.dir, name), os.O_RDWR|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, invalid("cannot open the shared memory %q: %v; the caller must share the gateway's host, its %s and its user", key, failure.Err, SystemDir)
	}
	return file, err
}

func (t *Table) add(holder string, r *region) error {
	if !r.identity.Mode().IsRegular() {
		return invalid("the key %q does not name a shared memory object", r.Key)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	own := 0
	for key, other := range t.regions {
		if key.holder == holder {
			own++
		} else if os.SameFile(other.identity, r.identity) {
			return infer.Errorf(infer.Forbidden, "the shared memory %q is registered by the holder of another key", r.Key)
		}
	}
	switch size := uint64(r.identity.Size()); {
	case r.Size == 0:
		return invalid(`region %q needs a "byte_size" above 0`, r.Name)
	case r.Offset > size || r.Size > size-r.Offset:
		return invalid("region %q takes %d bytes from offset %d, but the shared memory %q has %d", r.Name, r.Size, r.Offset, r.Key, size)
	case t.regions[regionKey{holder, r.Name}] != nil:
		return invalid("shared memory region %q is already registered; unregister it first", r.Name)
	case own >= maxPerHolder || len(t.regions) >= maxRegions:
		return infer.Errorf(infer.TooLarge, "no more regions can be registered: the limit is %d for one key, and %d for the gateway", maxPerHolder, maxRegions)
	}
	t.regions[regionKey{holder, r.Name}] = r
	return nil
}

// Unregister drops one of a holder's regions if there is such, or all of them if name is empty.
// A call in progress can then no longer write to it, and fails.
func (t *Table) Unregister(holder, name string) error {
	if err := t.Check(); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, r := range t.regions {
		if key.holder == holder && (name == "" || key.name == name) {
			delete(t.regions, key)
			_ = r.file.Close() // Nothing is buffered.
		}
	}
	return nil
}

// Status describes one of a holder's regions, or all of them by name if name is empty.
func (t *Table) Status(holder, name string) ([]Region, error) {
	if err := t.Check(); err != nil {
		return nil, err
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	found := []Region{}
	for key, r := range t.regions {
		if key.holder == holder && (name == "" || key.name == name) {
			found = append(found, r.Region)
		}
	}
	if name != "" && len(found) == 0 {
		return nil, infer.Errorf(infer.NotFound, "there is no shared memory region %.200q", name)
	}
	slices.SortFunc(found, func(a, b Region) int { return strings.Compare(a.Name, b.Name) })
	return found, nil
}

func invalid(format string, args ...any) error {
	return infer.Errorf(infer.InvalidInput, format, args...)
}
