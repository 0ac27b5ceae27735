package pyenv

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

var (
	// placingSettings say where or whether pip installs, which is for jetinfer to decide.
	placingSettings = strings.Fields(`config-file target prefix root user no-user python require-virtualenv require-venv
		compile no-compile dry-run report`)
	// neutralSettings are translated for uv, or have no bearing on what is installed. Any other selects pip.
	neutralSettings = strings.Fields(`cert client-cert proxy timeout retries resume-retries cache-dir no-cache-dir no-cache download-cache
		disable-pip-version-check root-user-action break-system-packages no-input exists-action progress-bar quiet verbose no-color log
		no-warn-script-location no-warn-conflicts no-python-version-warning use-pep517 upgrade upgrade-strategy format version`)
)

func pipVariable(name string) string {
	return "PIP_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

func pipName(key string) string {
	return strings.TrimPrefix(strings.ToLower(strings.ReplaceAll(key, "_", "-")), "--")
}

// pipVariables returns pip's settings in the environment, by their names in pip.conf.
func pipVariables() map[string]string {
	values := map[string]string{}
	for _, variable := range os.Environ() {
		key, value, _ := strings.Cut(variable, "=")
		if name, found := strings.CutPrefix(key, "PIP_"); found {
			values[pipName(name)] = value
		}
	}
	return values
}

// pipFiles lists the files that pip reads, from the weakest on.
func pipFiles() []string {
	named := os.Getenv("PIP_CONFIG_FILE")
	if named == os.DevNull {
		return nil
	}
	var files []string
	for _, dir := range filepath.SplitList(cmp.Or(os.Getenv("XDG_CONFIG_DIRS"), "/etc/xdg")) {
		files = append(files, filepath.Join(dir, "pip", "pip.conf"))
	}
	files = append(files, "/etc/pip.conf")
	home, user := filepath.Join("/", os.Getenv("HOME")), userPath("XDG_CONFIG_HOME", ".config", "pip/pip.conf")
	if runtime.GOOS == "darwin" {
		const support = "/Library/Application Support/pip"
		files = append(files, support+"/pip.conf")
		if exists(home + support) {
			user = home + support + "/pip.conf"
		}
	}
	if exists(named) {
		return append(files, named)
	}
	return append(files, filepath.Join(home, ".pip", "pip.conf"), user)
}

// readPipFiles merges them as pip does: [install] of any file outranks [global] of any other.
func readPipFiles() (map[string]string, error) {
	sections := map[string]map[string]string{"global": {}, "install": {}}
	for _, path := range pipFiles() {
		data, err := os.ReadFile(path)
		if err != nil {
			continue // pip too passes over what it cannot open.
		}
		file, err := parsePipFile(string(charset.Convert(data)))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for name, values := range sections {
			if file[name] != nil {
				maps.Copy(values, file["DEFAULT"])
				maps.Copy(values, file[name])
			}
		}
	}
	maps.DeleteFunc(sections["install"], func(_, value string) bool { return value == "" })
	maps.Copy(sections["global"], sections["install"])
	return sections["global"], nil
}

// parsePipFile returns settings by section, by the rules of Python's configparser. Go's INI libraries take
// any indented line for part of the value above, and so would lose an index. Only a deeper one is.
func parsePipFile(text string) (map[string]map[string]string, error) {
	sections := map[string]map[string]string{}
	var section map[string]string
	key, keyIndent := "", 0
	for i, raw := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line := strings.TrimSpace(raw)
		indent := strings.Index(raw, line)
		closing, separator := strings.LastIndex(line, "]"), strings.IndexAny(line, "=:")
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
		case key != "" && indent > keyIndent:
			section[key] = strings.TrimSpace(section[key] + "\n" + line)
		case line[0] == '[' && closing > 1:
			section, key = map[string]string{}, ""
			sections[line[1:closing]] = section
		case section != nil && separator > 0:
			key, keyIndent = pipName(strings.TrimSpace(line[:separator])), indent
			section[key] = strings.TrimSpace(line[separator+1:])
		default: // The line is not quoted, since it may hold a password.
			return nil, fmt.Errorf("line %d is neither a section such as [global] nor a setting in one", i+1)
		}
	}
	return sections, nil
}

func (s *settings) applyPip(values map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := values[name]
		if value == "" || slices.Contains(placingSettings, name) {
			continue
		}
		switch name {
		case "index-url", "pypi-url":
			s.index = value
		case "extra-index-url":
			s.extra = strings.Fields(value)
		case "find-links":
			for link := range strings.FieldsSeq(value) {
				s.addLink("", link)
			}
		case "trusted-host":
			s.trusted = append(s.trusted, strings.Fields(value)...)
		case "no-index":
			s.noIndex = isTrue(value)
		case "pre":
			s.pre = isTrue(value)
		case "default-timeout":
			s.pip["timeout"] = value
		default:
			s.pip[name] = value
			if !slices.Contains(neutralSettings, name) {
				s.needsPip = "pip's " + name
			}
		}
	}
}
