package pyenv

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

const uvFile = "uv.toml"

var (
	// uvOnlyPattern matches the settings of uv that bear on what is installed, and that pip is not told about.
	// They have the same names in uv.toml and, after UV_, as variables.
	uvOnlyPattern = regexp.MustCompile(`^(resolution|prerelease|fork-strategy|torch-backend|require-(build-)?hashes|only-binary|dependency-metadata|` +
		`(exclude-newer|prerelease|config-settings|no-binary|no-build|no-build-isolation)(-package)?|extra-build-.*|` +
		`(override|exclude|constraint|build-constraint)(-dependencies)?)$`)
	namedIndexPattern = regexp.MustCompile(`^([\w.-]+)=(.+)`)
	// systemCertificates are where Linux distributions keep the authorities that they trust.
	systemCertificates = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}
)

// table is a TOML table.
type table = map[string]any

func parseTOML(name string, data []byte, into any) error {
	err := toml.Unmarshal(data, into)
	if placed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := placed.Position()
		return fmt.Errorf("%s:%d: %w", name, line, err)
	} else if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// listOf returns the items of type T in a TOML array, or the value itself if it is one.
func listOf[T any](value any) []T {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	var list []T
	for _, item := range items {
		if typed, ok := item.(T); ok {
			list = append(list, typed)
		}
	}
	return list
}

func textOf(value any) string {
	text, _ := value.(string)
	return text
}

// uvFiles lists the files that uv reads outside a project, from the weakest on.
func uvFiles() []string {
	if named := os.Getenv("UV_CONFIG_FILE"); named != "" {
		return []string{named}
	}
	if isTrue(os.Getenv("UV_NO_CONFIG")) {
		return nil
	}
	system := "/etc/uv/" + uvFile
	for _, dir := range slices.Backward(filepath.SplitList(cmp.Or(os.Getenv("XDG_CONFIG_DIRS"), "/etc/xdg"))) {
		if path := filepath.Join(dir, "uv", uvFile); exists(path) {
			system = path
		}
	}
	return []string{system, userPath("XDG_CONFIG_HOME", ".config", "uv/"+uvFile)}
}

func (s *settings) applyUVFiles() error {
	for _, path := range uvFiles() {
		data, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		var values table
		if err := parseTOML(path, charset.Convert(data), &values); err != nil {
			return err
		}
		s.applyUV(values, filepath.Dir(path), func(key string) string { return key + " in " + path })
	}
	return nil
}

// applyUVVariables reads the variables as the table that says the same.
func (s *settings) applyUVVariables() {
	values := table{}
	for _, variable := range os.Environ() {
		key, value, _ := strings.Cut(variable, "=")
		name, found := strings.CutPrefix(key, "UV_")
		if found && value != "" && value != "0" && !strings.EqualFold(value, "false") {
			values[pipName(name)] = value
		}
	}
	if index := values["default-index"]; index != nil {
		values["index-url"] = index
	}
	if index := values["index"]; index != nil {
		values["index"] = table{"url": index}
	}
	var links []any
	for link := range strings.FieldsFuncSeq(textOf(values["find-links"]), func(r rune) bool { return r == ',' }) {
		links = append(links, link)
	}
	values["find-links"], values["allow-insecure-host"] = links, values["insecure-host"]
	s.applyUV(values, "", func(key string) string { return "UV_" + strings.TrimPrefix(pipVariable(key), "PIP_") })
}

// applyUV takes in a table of uv's settings. Its relative paths start at dir, and name says where a key is.
func (s *settings) applyUV(values table, dir string, name func(key string) string) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		value := values[key]
		if list, isList := value.([]any); value == nil || value == false || isList && len(list) == 0 {
			continue
		}
		switch key {
		case "index-url":
			s.index = withCredentials("", textOf(value))
		case "index":
			s.applyIndexes(listOf[table](value), name(key))
		case "extra-index-url":
			s.ranked = name(key)
		case "index-strategy":
			if value != "unsafe-best-match" {
				s.ranked = name(key)
			}
		case "find-links":
			for _, link := range listOf[string](value) {
				s.addLink(dir, link)
			}
		case "allow-insecure-host":
			s.trustHosts(listOf[string](value))
		case "pip":
			inner, _ := value.(table)
			s.applyUV(inner, dir, name)
		default:
			s.applyUVSwitch(key, value, name(key))
		}
	}
}

func (s *settings) applyUVSwitch(key string, value any, name string) {
	switch {
	case key == "no-index":
		s.noIndex = true
	case key == "offline":
		s.offline = true
	case key == "prerelease" && value == "allow":
		s.pre = true
	case key == "keyring-provider" && value == "subprocess":
		s.pip[key] = "subprocess"
	case key == "native-tls" || key == "system-certs":
		if i := slices.IndexFunc(systemCertificates, exists); i >= 0 && s.certificates() == "" {
			s.pip["cert"] = systemCertificates[i]
		}
	case uvOnlyPattern.MatchString(key):
		s.needsUV = name
	}
}

func (s *settings) applyIndexes(indexes []table, name string) {
	for _, index := range slices.Backward(indexes) {
		if index["default"] == true {
			s.index = withCredentials(textOf(index["name"]), textOf(index["url"]))
		}
		if (index["default"] == true) == (index["explicit"] == true) || index["format"] == "flat" {
			s.ranked = name
		}
	}
}

// trustHosts takes hosts or URLs, and keeps the form that both installers know.
func (s *settings) trustHosts(values []string) {
	for host := range strings.FieldsSeq(strings.Join(values, " ")) {
		if parsed, err := url.Parse(host); err == nil && parsed.Host != "" {
			host = parsed.Host
		}
		s.trusted = append(slices.Clip(s.trusted), host)
	}
}

// withCredentials puts the user and password that uv has for a named index into its URL. The address may be NAME=URL.
func withCredentials(name, address string) string {
	if match := namedIndexPattern.FindStringSubmatch(address); match != nil {
		name, address = match[1], match[2]
	}
	prefix := "UV_INDEX_" + strings.ToUpper(separatorPattern.ReplaceAllString(name, "_"))
	user, password := os.Getenv(prefix+"_USERNAME"), os.Getenv(prefix+"_PASSWORD")
	parsed, err := url.Parse(address)
	if name == "" || user+password == "" || err != nil {
		return address
	}
	parsed.User = url.User(user)
	if password != "" {
		parsed.User = url.UserPassword(user, password)
	}
	return parsed.String()
}
