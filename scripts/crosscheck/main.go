// Crosscheck type-checks this module's packages for other platforms, which takes a small part of the time that compiling
// them does. It needs no C compiler for them, and so checks neither C code nor the uses of C's names: scripts/cross does.
//
//	go run ./scripts/crosscheck darwin/arm64 linux/arm64
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
)

func main() {
	debug.SetGCPercent(400) // Nearly all that is allocated stays in use.
	c := checker{positions: token.NewFileSet(), files: map[string]*ast.File{}}
	status := 0
	for _, platform := range os.Args[1:] {
		if err := c.check(platform); err != nil {
			fmt.Fprintf(os.Stderr, "%s:\n%v\n", platform, err)
			status = 1
		}
	}
	os.Exit(status)
}

// listed is a package as `go list` describes it.
type listed struct {
	ImportPath, Dir   string
	GoFiles, CgoFiles []string
	ImportMap         map[string]string
	DepOnly           bool
	Error             *struct{ Err string }
}

// list returns the module's packages and all that they import, each after its imports.
func list(goos, goarch string) (packages []listed, err error) {
	command := exec.Command("go", "list", "-e", "-deps", "-json=ImportPath,Dir,GoFiles,CgoFiles,ImportMap,DepOnly,Error", "./...")
	command.Env, command.Stderr = append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED=1"), os.Stderr
	output, err := command.Output()
	for decoder := json.NewDecoder(bytes.NewReader(output)); err == nil && decoder.More(); {
		var p listed
		err = decoder.Decode(&p)
		packages = append(packages, p)
	}
	return packages, err
}

// checker keeps the files that it has parsed, since platforms share most of them.
type checker struct {
	positions *token.FileSet
	files     map[string]*ast.File
}

func (c checker) check(platform string) error {
	goos, goarch, _ := strings.Cut(platform, "/")
	packages, err := list(goos, goarch)
	if err != nil {
		return err
	}
	var faults []error
	checked := map[string]*types.Package{"unsafe": types.Unsafe}
	for _, p := range packages {
		if p.Error != nil {
			faults = append(faults, errors.New(p.Error.Err))
		}
		if checked[p.ImportPath] != nil {
			continue
		}
		files, err := c.parse(p)
		if err != nil {
			return err
		}
		config := types.Config{
			Importer: importer{checked, p.ImportMap}, Sizes: types.SizesFor("gc", goarch), FakeImportC: true, IgnoreFuncBodies: p.DepOnly,
			Error: func(err error) {
				// Of a dependency, only the declarations matter. An invalid type is one of C's, or follows from another error.
				if !p.DepOnly && !strings.Contains(err.Error(), "invalid type") {
					faults = append(faults, err)
				}
			},
		}
		checked[p.ImportPath], _ = config.Check(p.ImportPath, c.positions, files, nil) // Error has had each error.
	}
	return errors.Join(faults...)
}

func (c checker) parse(p listed) (files []*ast.File, err error) {
	for _, name := range slices.Concat(p.GoFiles, p.CgoFiles) {
		path := filepath.Join(p.Dir, name)
		if c.files[path] == nil {
			c.files[path], err = parser.ParseFile(c.positions, path, nil, parser.SkipObjectResolution)
			if err != nil {
				return nil, err
			}
			if p.DepOnly {
				dropBodies(c.files[path])
			}
		}
		files = append(files, c.files[path])
	}
	return files, nil
}

// dropBodies frees most of a file's memory.
func dropBodies(file *ast.File) {
	for _, declaration := range file.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok && function.Body != nil {
			function.Body.List = nil
		}
	}
}

// importer finds the imports of one package among those that have been checked.
type importer struct {
	checked  map[string]*types.Package
	vendored map[string]string
}

func (i importer) Import(path string) (*types.Package, error) {
	if p := i.checked[cmp.Or(i.vendored[path], path)]; p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("%s is not listed", path)
}
