package gpu

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// entrySuffix is what processes of every release look for.
	entrySuffix  = ".claim"
	maxEntrySize = 64 << 10
	// maxNeed is beyond any device. A larger reservation, or a negative one, would turn a sum of reservations into free memory.
	maxNeed = 1 << 48
	// lockPatience is far longer than anyone holds the folder, unless that process has been stopped.
	lockPatience = 5 * time.Second
	lockPoll     = 2 * time.Millisecond
)

// entry is what one reservation tells the others. Processes of different releases read it, so fields are only added.
type entry struct {
	Request
	// id is the file's name.
	id       string
	PID      int    `json:"pid"`
	PIDSpace string `json:"pid_space"`
	// Ticket orders the reservations: those that wait by when they began to, and holders by when they got their device.
	Ticket int64 `json:"ticket"`

	// Awaits is the device that the reservation stands in line for, and Asks are the holders that are in its way.
	Awaits string   `json:"awaits,omitempty"`
	Asks   []string `json:"asks,omitempty"`

	// Holds is the device that the reservation has.
	Holds string `json:"holds,omitempty"`
	Phase Phase  `json:"phase,omitempty"`
	// Outside is how much of the device's memory belonged to no reservation when this one got it.
	Outside int64 `json:"outside,omitempty"`

	// Further has the other devices of a reservation that holds or awaits several.
	Further []furtherDevice `json:"further,omitempty"`
}

// furtherDevice has what an entry's own fields say of its first device.
type furtherDevice struct {
	UUID    string `json:"uuid"`
	Outside int64  `json:"outside,omitempty"`
}

// on returns the entry as one device sees it.
func (e entry) on(uuid string) entry {
	i := slices.IndexFunc(e.Further, func(d furtherDevice) bool { return d.UUID == uuid })
	switch {
	case i < 0:
	case e.Holds != "":
		e.Holds, e.Outside = uuid, e.Further[i].Outside
	default:
		e.Awaits = uuid
	}
	return e
}

// holding returns the entry of a reservation that has just got the devices.
func (e entry) holding(boards []board) entry {
	e.Awaits, e.Asks, e.Further = "", nil, nil
	e.Holds, e.Phase, e.Outside = boards[0].uuid, Loading, boards[0].outside
	for _, b := range boards[1:] {
		e.Further = append(e.Further, furtherDevice{b.uuid, b.outside})
	}
	return e
}

// held lists the devices that the reservation has, separated by commas.
func (e entry) held() string {
	if e.Holds == "" {
		return ""
	}
	uuids := []string{e.Holds}
	for _, d := range e.Further {
		uuids = append(uuids, d.UUID)
	}
	return strings.Join(uuids, ",")
}

// ledger is a folder with a file for each reservation. A file counts for as long as its
// writer keeps it locked, and the kernel ends that lock with the process. A lock on
// the folder itself, which any user can take, makes reading and deciding one step.
type ledger struct{ dir string }

// read returns the entries by ticket. It does not make the folder.
func (l ledger) read() (entries []entry, err error) {
	err = l.locked(func(current []entry) error { entries = current; return nil })
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// update calls change with the entries by ticket, while no other process reads or writes.
func (l ledger) update(change func([]entry) error) error {
	if err := l.create(); err != nil {
		return l.explain(err)
	}
	return l.explain(l.locked(change))
}

func (l ledger) check() error {
	return l.update(func([]entry) error { return unix.Access(l.dir, unix.W_OK) })
}

func (l ledger) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot keep GPU reservations in %s (%s names another folder): %w", l.dir, LocksVariable, err)
}

// create makes a folder that is open to all users, as /tmp is. One that exists stays as the operator made it.
func (l ledger) create() error {
	if _, err := os.Stat(l.dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(l.dir, 0o755); err != nil {
		return err
	}
	_ = os.Chmod(l.dir, 0o777|fs.ModeSticky) // Another user may have been first.
	return nil
}

func (l ledger) locked(use func([]entry) error) error {
	folder, err := os.Open(l.dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	for began := time.Now(); ; time.Sleep(lockPoll) {
		if err = lock(folder, unix.LOCK_EX); !errors.Is(err, unix.EWOULDBLOCK) {
			break
		}
		if time.Since(began) > lockPatience {
			return fmt.Errorf("another process has kept the folder locked for %v", lockPatience)
		}
	}
	if err != nil {
		return err
	}
	defer lock(folder, unix.LOCK_UN) //nolint:errcheck // Closing alone would leave the lock with a child that is being forked.
	names, err := folder.Readdirnames(0)
	if err != nil {
		return err
	}
	var entries []entry
	for _, name := range names {
		if e, live := l.readEntry(name); live {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.Ticket, b.Ticket), cmp.Compare(a.id, b.id)) })
	return use(entries)
}

// readEntry clears away the file of a process that has died, if this user may.
func (l ledger) readEntry(name string) (e entry, live bool) {
	if !strings.HasSuffix(name, entrySuffix) {
		return e, false
	}
	file, err := os.OpenFile(filepath.Join(l.dir, name), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return e, false
	}
	defer file.Close()
	if lock(file, unix.LOCK_SH) == nil {
		_ = os.Remove(file.Name())
		return e, false
	}
	err = json.NewDecoder(io.LimitReader(file, maxEntrySize)).Decode(&e)
	e.id = name
	return e, err == nil && e.Need.Memory >= 0 && e.Need.Memory <= maxNeed
}

// newFile returns a locked file for an entry. The folder must be locked.
func (l ledger) newFile() (*os.File, error) {
	file, err := os.CreateTemp(l.dir, "*"+entrySuffix)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(file.Chmod(0o644), lock(file, unix.LOCK_EX)); err != nil {
		discard(file)
		return nil, err
	}
	return file, nil
}

// writeEntry overwrites in place, since the lock belongs to the file. Readers stop at the end of the first value.
func writeEntry(file *os.File, e entry) error {
	text, err := json.Marshal(e)
	if err == nil {
		_, err = file.WriteAt(text, 0)
	}
	if err != nil {
		return err
	}
	return file.Truncate(int64(len(text)))
}

func discard(file *os.File) {
	_ = os.Remove(file.Name())
	_ = file.Close()
}

func lock(file *os.File, how int) error { return unix.Flock(int(file.Fd()), how|unix.LOCK_NB) }
