// Package results writes a job's rows as CSV, JSON Lines or Parquet, to a file that a later run can go on with.
package results

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/gofrs/flock"
)

const (
	// bufferSize is how much is written at once, unless Save comes first.
	bufferSize = 1 << 20
	// openingSize is enough of a file's start to tell it from another file.
	openingSize = 256
)

// File is an output that only grows by whole rows. What follows its last saved row is dropped when it is opened again.
type File struct {
	path    string
	lock    *flock.Flock
	file    *os.File
	journal journal
	// now includes the rows in buffer, except in its size and checksum.
	now    mark
	buffer []byte
	// broken is the first failed write. Nothing is written after it.
	broken error
}

// Open starts a new output with header, or resumes the one that the same job left. It overwrites nothing else.
func Open(path string, job []Fact, header []byte) (_ *File, err error) {
	f := &File{path: path, lock: flock.New(path, flock.SetPermissions(0o666))}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	locked, err := f.lock.TryLock()
	if !locked {
		return nil, cmp.Or(err, fmt.Errorf("another run is writing %s now", path))
	}
	defer func() {
		if err != nil {
			_ = f.Close()
		}
	}()
	earlier, err := readJournal(path)
	if err != nil {
		return nil, err
	}
	f.file, err = os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	info, err := f.file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.Size() == 0:
		f.journal = journal{Format: journalFormat, Job: job}
	case earlier == nil:
		return nil, fmt.Errorf("%s exists, and there is no %s that says a job wrote it; delete it or choose another --out", path, JournalPath(path))
	default:
		if err := f.resume(*earlier, job, info.Size()); err != nil {
			return nil, fmt.Errorf("%s cannot be continued: %w; to start again, delete it or choose another --out", path, err)
		}
	}
	if f.now.Size == 0 {
		f.buffer = append(f.buffer, header...)
	}
	return f, nil
}

func (f *File) resume(earlier journal, job []Fact, size int64) error {
	if err := sameJob(earlier.Job, job); err != nil {
		return err
	}
	f.journal, f.now = earlier, earlier.Saved
	if size < f.now.Size {
		f.now = earlier.Before
	}
	opening := make([]byte, min(size, int64(len(earlier.Opening))))
	if _, err := f.file.ReadAt(opening, 0); err != nil {
		return err
	}
	checksum := crc32.NewIEEE()
	if _, err := io.Copy(checksum, bufio.NewReaderSize(io.LimitReader(f.file, f.now.Size), bufferSize)); err != nil {
		return err
	}
	ours := len(opening) > 0 && bytes.HasPrefix(earlier.Opening, opening) && size >= f.now.Size && checksum.Sum32() == f.now.Checksum
	// Of a finished file, any other length is somebody's edit and no crash.
	if !ours || earlier.Finished && size != earlier.Saved.Size {
		return errors.New("it has been changed since the job wrote it")
	}
	f.journal.Saved = f.now
	if size == f.now.Size {
		return nil
	}
	return f.file.Truncate(f.now.Size)
}

// Rows counts all rows so far, and those among them that failed.
func (f *File) Rows() (all, failed int64) { return f.now.Rows, f.now.Failed }

// Finished reports whether Finish has been called, in this run or an earlier one.
func (f *File) Finished() bool { return f.journal.Finished }

// Add takes the text of the next rows, of which some have failed.
func (f *File) Add(text []byte, rows, failed int) error {
	f.buffer = append(f.buffer, text...)
	f.now.Rows += int64(rows)
	f.now.Failed += int64(failed)
	if len(f.buffer) < bufferSize {
		return nil
	}
	return f.flush()
}

func (f *File) flush() error {
	if f.broken != nil || len(f.buffer) == 0 {
		return f.broken
	}
	if f.now.Size == 0 {
		// The journal comes first, so that no crash leaves a file that nothing vouches for.
		f.journal.Opening = bytes.Clone(f.buffer[:min(len(f.buffer), openingSize)])
		f.broken = f.journal.write(f.path)
		if f.broken != nil {
			return f.broken
		}
	}
	_, f.broken = f.file.WriteAt(f.buffer, f.now.Size)
	if f.broken != nil {
		return f.broken
	}
	f.now.Size += int64(len(f.buffer))
	f.now.Checksum = crc32.Update(f.now.Checksum, crc32.IEEETable, f.buffer)
	f.buffer = f.buffer[:0]
	return nil
}

// Save makes the rows so far survive a crash or a power cut.
func (f *File) Save() error {
	if err := f.flush(); err != nil || f.now == f.journal.Saved && !f.journal.Finished {
		return err
	}
	f.broken = f.file.Sync()
	if f.broken != nil {
		return f.broken
	}
	f.journal.Before, f.journal.Saved = f.journal.Saved, f.now
	return f.journal.write(f.path)
}

// Finish saves the rows, and that there are no more.
func (f *File) Finish() error {
	if err := f.flush(); err != nil {
		return err
	}
	f.journal.Finished = true
	return f.Save()
}

// Close lets another run open the file. It saves nothing.
func (f *File) Close() error {
	var err error
	if f.file != nil {
		err = f.file.Close()
	}
	return errors.Join(err, f.lock.Unlock())
}
