package modeldir

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// pythonVersionName is the file in which pyenv, uv and others keep a project's version of Python.
const pythonVersionName = ".python-version"

// ReadPythonVersion returns .python-version from the version's folder, or else from the model's. The path is empty
// if neither has one. Hidden files are not pushed, so a runtime keeps what it learns from this one in the spec.
func (b *Builder) ReadPythonVersion() (path string, data []byte, err error) {
	for _, version := range b.draft.layout.versions {
		if version.number == b.Number {
			path, data, err = version.readPythonVersion()
		}
	}
	if path != "" {
		return path, data, err
	}
	return b.draft.layout.top.readPythonVersion()
}

func (l layer) readPythonVersion() (path string, data []byte, err error) {
	path = filepath.Join(l.dir, pythonVersionName)
	if info, _ := os.Stat(path); l.dir == "" || info == nil || !info.Mode().IsRegular() {
		return "", nil, nil
	}
	data, err = readConfigFile(path)
	return path, data, err
}

// hashPythonVersion makes an edit of that file count as a change. It adds nothing for a folder without one.
func (l layer) hashPythonVersion(hash io.Writer) {
	if path, data, _ := l.readPythonVersion(); path != "" {
		fmt.Fprintf(hash, "python %q\n", data)
	}
}
