package table

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

// The columns of a folder.
const (
	// FileColumn is the path below the folder, with forward slashes.
	FileColumn = iota
	// ContentColumn is a cell of kind Path.
	ContentColumn
)

// junk matches what systems and editors leave in folders.
var junk = regexp.MustCompile(`(?is)^(\..*|~\$.*|.*~|thumbs\.db|ehthumbs\.db|desktop\.ini|icon\r|__macosx|__pycache__|@eadir|\$recycle\.bin|.*:zone\.identifier)$`)

func (t *Table) openFolder(ctx context.Context, exclude []string) error {
	t.Folder, t.Columns = true, []string{FileColumn: "file", ContentColumn: "content"}
	walk := func(visit visitor) error {
		w := walker{visit: visit, exclude: exclude, above: []os.FileInfo{t.opened}}
		_, err := w.walk(t.Path, "")
		return err
	}
	digest, files := sha256.New(), 0
	err := walk(func(name string, info os.FileInfo, err error) bool {
		fmt.Fprintf(digest, "%q", name)
		if err == nil {
			fmt.Fprintln(digest, info.Size(), info.ModTime().UnixNano())
		}
		files++
		return ctx.Err() == nil
	})
	if err == nil && files == 0 {
		err = errors.New("the folder has no files")
	}
	t.Digest = hex.EncodeToString(digest.Sum(nil))
	t.each = func(_ context.Context, yield func(Row) bool) error {
		return walk(func(name string, _ os.FileInfo, err error) bool {
			return yield(Row{Cells: []Cell{FileColumn: {Text, name}, ContentColumn: {Path, filepath.Join(t.Path, name)}}, Err: err})
		})
	}
	return errors.Join(err, context.Cause(ctx))
}

// visitor gets each file, or the reason why a file or subfolder cannot be read. It returns false to stop.
type visitor func(name string, info os.FileInfo, err error) bool

type walker struct {
	visit   visitor
	exclude []string
	// above are the folders that lead here. A link to one of them would never end.
	above []os.FileInfo
}

func (w walker) walk(dir, prefix string) (more bool, err error) {
	entries, err := os.ReadDir(dir)
	marksEnvironment := func(entry os.DirEntry) bool { return entry.Name() == "pyvenv.cfg" || entry.Name() == "conda-meta" }
	if err != nil || prefix != "" && slices.ContainsFunc(entries, marksEnvironment) {
		return true, err
	}
	for _, entry := range entries {
		name := entry.Name()
		if junk.MatchString(name) || w.excludes(dir, name) {
			continue
		}
		if !w.enter(filepath.Join(dir, name), path.Join(prefix, name)) {
			return false, nil
		}
	}
	return true, nil
}

func (w walker) enter(location, name string) (more bool) {
	info, err := os.Stat(location)
	switch {
	case err != nil || info.Mode().IsRegular():
		return w.visit(name, info, err)
	case !info.IsDir() || slices.ContainsFunc(w.above, func(dir os.FileInfo) bool { return os.SameFile(dir, info) }):
		return true
	}
	w.above = append(w.above, info)
	more, err = w.walk(location, name)
	if err != nil {
		return w.visit(name, nil, err)
	}
	return more
}

func (w walker) excludes(dir, name string) bool {
	return slices.ContainsFunc(w.exclude, func(excluded string) bool {
		return filepath.Base(excluded) == name && SameFile(excluded, filepath.Join(dir, name))
	})
}

// SameFile reports whether two paths lead to one file that exists.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// ReadFile returns the content of a cell of kind Path.
func ReadFile(location string, limit int64) ([]byte, error) {
	file, err := os.Open(location)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > limit {
		return nil, fmt.Errorf("the file has %d bytes; the limit is %d", info.Size(), limit)
	}
	return io.ReadAll(io.LimitReader(file, limit))
}

// PlainText gives the content of a text file as UTF-8 with LF.
func PlainText(content []byte, encoding charset.Encoding) ([]byte, error) {
	text, err := encoding.Decode(content)
	if err != nil {
		return nil, notText(err)
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil
}
