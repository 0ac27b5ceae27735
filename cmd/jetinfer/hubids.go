package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/engine"
	"github.com/jetinfer/jetinfer/shared/runtime/pretrained"
)

const hubScheme = "hf://"

var (
	// hubIDPattern finds the repository, its name, a GGUF file in it, and the revision.
	hubIDPattern = regexp.MustCompile(`^(hf://[^/@\s]+/([^/@\s]+))(?:/|/([^@]+\.(?i:gguf)))?(@\S+)?$`)
	// unfitPattern matches what a file's name may have and a model's may not.
	unfitPattern = regexp.MustCompile(`(?:[^\w.-]|\.{2,})+`)
)

// models is what up, push and check are given: a folder, Hub ids and GGUF files, or both. For the ids and files it makes
// a temporary folder with a model's folder for each, so that nothing else knows the difference.
type models struct {
	// dir is the user's folder, or else the temporary one. With both, that is beside.
	dir, beside string
	// ids are by the models' names. That of a file is its absolute path.
	ids map[string]string
}

// isID reports whether an argument is one model that has no folder: a Hub id, or a GGUF file.
func isID(arg string) bool {
	if strings.HasPrefix(arg, hubScheme) {
		return true
	}
	info, err := os.Stat(arg)
	return engine.IsGGUF(arg) && (err != nil || !info.IsDir())
}

// onlyIDs reports that dir is the temporary folder, whose links to the user's files are to be followed.
func (m models) onlyIDs() bool { return m.ids != nil && m.beside == "" }

// folderOrIDs is the cobra.PositionalArgs of those commands.
func folderOrIDs(cmd *cobra.Command, args []string) error {
	if !slices.ContainsFunc(args, isID) {
		return exactly(1)(cmd, args)
	}
	if folders := slices.DeleteFunc(slices.Clone(args), isID); len(folders) > 1 {
		return usagef("%s are no Hub ids or GGUF files, and only one folder can be given; it may have a folder for each model", strings.Join(folders, " and "))
	}
	return nil
}

// withModels calls use with the models that the arguments stand for.
func withModels(args []string, use func(models) error) error {
	if !slices.ContainsFunc(args, isID) {
		return use(models{dir: folderOf(args[0])})
	}
	dir, err := os.MkdirTemp("", "jetinfer-hub-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	m := models{dir: dir, ids: map[string]string{}}
	for _, arg := range args {
		if !isID(arg) {
			m.dir, m.beside = folderOf(arg), dir
		} else if err := m.add(arg); err != nil {
			return err
		}
	}
	return m.withIDs(use(m))
}

func (m models) add(id string) error {
	if !strings.HasPrefix(id, hubScheme) {
		return m.addFile(id)
	}
	match := hubIDPattern.FindStringSubmatch(id)
	if match == nil {
		return fmt.Errorf("%s is no model's id: write hf://owner/repo[/file.gguf][@revision]; another file of a repository goes in `source` of a model.yaml", id)
	}
	const elsewhere = "give it a folder of another name, whose model.yaml has `source: %s`"
	name := match[2]
	if err := spec.CheckName(name); err != nil {
		return fmt.Errorf("%w; "+elsewhere, err, id)
	}
	if other := m.ids[name]; other != "" && other != id {
		return fmt.Errorf("%s is already named %s; for %s, "+elsewhere, other, name, id, id)
	}
	m.ids[name] = id
	// Naming the runtime keeps a repository's model.py or pickle from being run.
	config := fmt.Sprintf("source: %q\nruntime: %s\n", id, pretrained.Name)
	if file := match[3]; file != "" {
		// The whole repository is the source, since the file may have further parts and a projector.
		config = fmt.Sprintf("source: %q\nruntime: %s\nweights: %q\n", match[1]+match[4], spec.RuntimeEngine, file)
	}
	return m.writeConfig(name, config)
}

// addFile links to a GGUF file, or to all parts of one that is split. The model has its name.
func (m models) addFile(path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	stem, parts := engine.GGUFParts(path)
	name := strings.Trim(unfitPattern.ReplaceAllString(filepath.Base(stem), "-"), ".-")
	const elsewhere = "put it in a folder, whose name is then the model's"
	if err := spec.CheckName(name); err != nil {
		return fmt.Errorf("%s: %w; %s", path, err, elsewhere)
	}
	switch other := m.ids[name]; {
	case other == parts[0]: // A pattern in the shell has named each part.
		return nil
	case other != "":
		return fmt.Errorf("%s is already named %s; for %s, %s", other, name, path, elsewhere)
	}
	m.ids[name] = parts[0]
	if err := m.writeConfig(name, fmt.Sprintf("runtime: %s\n", spec.RuntimeEngine)); err != nil {
		return err
	}
	for _, part := range parts {
		if _, err := os.Stat(part); err != nil {
			return fmt.Errorf("reading models: %w", err)
		}
		// A push would pass over a name that starts with a dot.
		if err := os.Symlink(part, filepath.Join(m.temporary(), name, name+strings.TrimPrefix(part, stem))); err != nil {
			return err
		}
	}
	return nil
}

func (m models) writeConfig(name, config string) error {
	return cmp.Or(os.MkdirAll(filepath.Dir(m.configOf(name)), 0o700), os.WriteFile(m.configOf(name), []byte(config), 0o600))
}

func (m models) temporary() string { return cmp.Or(m.beside, m.dir) }

func (m models) configOf(name string) string { return filepath.Join(m.temporary(), name, "model.yaml") }

// withIDs makes an error name what the user wrote, in place of the temporary files.
func (m models) withIDs(err error) error {
	if err == nil || m.ids == nil || !strings.Contains(err.Error(), m.temporary()) {
		return err
	}
	text := err.Error()
	for name, id := range m.ids {
		place := regexp.MustCompile(regexp.QuoteMeta(m.configOf(name)) + `(:\d+)?: (source: ` + regexp.QuoteMeta(id) + `: )?`)
		text = place.ReplaceAllLiteralString(text, id+": ")
	}
	if strings.Contains(text, " in model.yaml") && !strings.Contains(text, "`source: ") {
		text += "\nA model.yaml goes in a folder that is named for the model, and names the repository with `source: hf://owner/repo`."
	}
	return errors.New(text)
}

// identity is the same at each start with the same folder, or without one, the same ids. Its last element suits a folder's name.
func (m models) identity() (string, error) {
	if m.ids == nil || m.beside != "" {
		return filepath.Abs(m.dir)
	}
	names := slices.Sorted(maps.Keys(m.ids))
	for i, name := range names {
		if filepath.IsAbs(m.ids[name]) {
			names[i] = m.ids[name] // Unrelated files often have one name.
		}
	}
	return strings.Join(names, " ") + "/hub", nil
}
