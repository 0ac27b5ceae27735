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
	"github.com/jetinfer/jetinfer/shared/runtime/pretrained"
)

const hubScheme = "hf://"

var hubIDPattern = regexp.MustCompile(`^hf://[^/@\s]+/([^/@\s]+)/?(@\S+)?$`)

// models is what up, push and check are given: a folder, Hub ids, or both. For the ids it makes
// a temporary folder with a model.yaml for each, so that nothing else knows the difference.
type models struct {
	// dir is the user's folder, or else the temporary one. With both, that is beside.
	dir, beside string
	// ids are by the models' names.
	ids map[string]string
}

func isID(arg string) bool { return strings.HasPrefix(arg, hubScheme) }

// folderOrIDs is the cobra.PositionalArgs of those commands.
func folderOrIDs(cmd *cobra.Command, args []string) error {
	if !slices.ContainsFunc(args, isID) {
		return exactly(1)(cmd, args)
	}
	if folders := slices.DeleteFunc(slices.Clone(args), isID); len(folders) > 1 {
		return usagef("%s are no Hub ids, and only one folder can be given; it may have a folder for each model", strings.Join(folders, " and "))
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
	match := hubIDPattern.FindStringSubmatch(id)
	if match == nil {
		return fmt.Errorf("%s is no model's id: write hf://owner/repo[@revision]; one file of a repository goes in `source` of a model.yaml", id)
	}
	const elsewhere = "give it a folder of another name, whose model.yaml has `source: %s`"
	name := match[1]
	if err := spec.CheckName(name); err != nil {
		return fmt.Errorf("%w; "+elsewhere, err, id)
	}
	if other := m.ids[name]; other != "" && other != id {
		return fmt.Errorf("%s is already named %s; for %s, "+elsewhere, other, name, id, id)
	}
	m.ids[name] = id
	// Naming the runtime keeps a repository's model.py or pickle from being run.
	config := fmt.Sprintf("source: %q\nruntime: %s\n", id, pretrained.Name)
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
	return strings.Join(slices.Sorted(maps.Keys(m.ids)), " ") + "/hub", nil
}
