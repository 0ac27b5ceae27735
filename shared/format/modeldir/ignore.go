package modeldir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/git-pkgs/gitignore"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

const ignoreName = ".jetinferignore"

// ignoreError is a .jetinferignore that cannot be used. It stops a push, which would otherwise take what the file was to keep back.
type ignoreError struct{ error }

func (e ignoreError) Unwrap() error { return e.error }

// ignores has the patterns of the .jetinferignore files below one folder, which it reads as they are needed.
type ignores struct {
	dir     string
	matcher *gitignore.Matcher
	// read has the outcome for each folder that has been looked at.
	read map[string]error
}

func newIgnores(dir string) *ignores {
	return &ignores{dir: dir, matcher: gitignore.New(""), read: map[string]error{}}
}

// match reports whether a name within the folder is ignored.
func (i *ignores) match(name string, isDir bool) (bool, error) {
	if err := i.load(filepath.Dir(name)); err != nil {
		return false, ignoreError{err}
	}
	return i.matcher.MatchPath(name, isDir), nil
}

// load reads the files of the folders above first, since the last pattern that matches wins.
func (i *ignores) load(folder string) error {
	err, done := i.read[folder]
	if done {
		return err
	}
	if folder != "." {
		err = i.load(filepath.Dir(folder))
	}
	if err == nil {
		err = i.add(folder)
	}
	i.read[folder] = err
	return err
}

func (i *ignores) add(folder string) error {
	dir := filepath.Join(i.dir, folder)
	path := filepath.Join(dir, ignoreName)
	if exists(dir, ignoreName+".txt") {
		return fmt.Errorf("%s.txt is not read; rename it to %s", path, ignoreName)
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	patterns, err := readPatterns(path)
	if err != nil {
		return err
	}
	if folder == "." {
		folder = ""
	}
	known := len(i.matcher.Errors())
	i.matcher.AddPatternsWithSource(patterns, folder, path)
	if mistakes := i.matcher.Errors(); len(mistakes) > known {
		return mistakes[known]
	}
	return nil
}

func readPatterns(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s must be a file of patterns", path)
	}
	data, err := readConfigFile(path)
	if err != nil {
		return nil, err
	}
	text, err := charset.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; save the file as UTF-8", path, err)
	}
	return text, nil
}
