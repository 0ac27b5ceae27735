package pyenv

import (
	"cmp"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// settings say how packages are installed, whichever installer does it.
//
// pip and uv each ignore the other's configuration, so both are read here, and the installer is told the outcome.
// What both can do, such as using another index, is given to either. A setting that only one can follow selects
// that one: pip comes with Python, and uv is fetched if it is absent. With no such setting, pip's rules hold, and uv
// only makes things faster: it is told to search indexes as pip does, and pip tries whatever uv refuses.
type settings struct {
	// index is empty for the installers' default.
	index                 string
	extra, links, trusted []string
	noIndex, pre, offline bool
	// pip has pip's other settings, by their names in pip.conf.
	pip map[string]string
	// needsUV and needsPip name a setting that only that installer can follow.
	needsUV, needsPip string
	// ranked names a setting by which some index outranks another, as only uv can do.
	ranked string
	// projectIndex means that index is a uv project's own, which uv reads by itself.
	projectIndex bool
}

// sharedSettings are pip's settings that uv takes from a variable.
var sharedSettings = map[string]string{
	"timeout": "UV_HTTP_TIMEOUT", "retries": "UV_HTTP_RETRIES", "client-cert": "SSL_CLIENT_CERT",
}

// hostSettings reads this host's configuration. Variables outrank files, and between equals uv's outrank pip's.
func hostSettings() (settings, error) {
	s := settings{pip: map[string]string{}}
	files, err := readPipFiles()
	if err != nil {
		return s, err
	}
	variables := pipVariables()
	maps.DeleteFunc(files, func(name, _ string) bool { return variables[name] != "" })
	s.applyPip(files)
	if err := s.applyUVFiles(); err != nil {
		return s, err
	}
	s.applyPip(variables)
	s.applyUVVariables()
	return s, nil
}

// uvReason names the setting for which only uv will do, if there is one.
func (s settings) uvReason() string {
	if s.noIndex {
		return s.needsUV
	}
	return cmp.Or(s.needsUV, s.ranked)
}

// choosesSources reports whether the user has said anything about where packages come from.
func (s settings) choosesSources() bool {
	return s.index != "" || s.ranked != "" || s.noIndex || s.offline || len(s.extra)+len(s.links) > 0
}

// addLink adds a place for --find-links. A relative path starts at dir. One that does not exist is dropped, as pip does.
func (s *settings) addLink(dir, link string) {
	if !strings.Contains(link, "://") {
		link = strings.TrimPrefix(link, "file:")
		if rest, found := strings.CutPrefix(link, "~/"); found {
			link = filepath.Join(os.Getenv("HOME"), rest)
		} else if !filepath.IsAbs(link) {
			link = filepath.Join(dir, link)
		}
		path, err := filepath.Abs(link)
		if err != nil || !exists(path) {
			return
		}
		link = (&url.URL{Scheme: "file", Path: path}).String()
	}
	// pip's variable is split at spaces, and uv's at commas.
	s.links = append(slices.Clip(s.links), strings.NewReplacer(",", "%2C", " ", "%20").Replace(link))
}

// forPip returns the variables that make pip follow the settings. They are not arguments, which other users could read.
func (s settings) forPip() map[string]string {
	env := map[string]string{}
	for name := range pipVariables() {
		env[pipVariable(name)] = ""
	}
	for name, value := range s.pip {
		env[pipVariable(name)] = value
	}
	links := s.links
	if s.offline {
		links = slices.DeleteFunc(slices.Clone(links), func(link string) bool { return !strings.HasPrefix(link, "file:") })
	}
	maps.Copy(env, map[string]string{
		"PIP_CONFIG_FILE": os.DevNull, "PIP_INDEX_URL": s.index, "PIP_EXTRA_INDEX_URL": strings.Join(s.extra, " "),
		"PIP_FIND_LINKS": strings.Join(links, " "), "PIP_TRUSTED_HOST": strings.Join(s.trusted, " "),
		"PIP_NO_INDEX": when(s.noIndex || s.offline, "1"), "PIP_PRE": when(s.pre, "1"), "PIP_CERT": s.certificates(),
		"PIP_NO_INPUT": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore",
	})
	for name, variable := range sharedSettings {
		env[pipVariable(name)] = cmp.Or(os.Getenv(variable), s.pip[name])
	}
	return env
}

// forUV is forPip for uv, which has no variable for --no-index.
func (s settings) forUV() map[string]string {
	env := map[string]string{
		"UV_DEFAULT_INDEX": when(!s.projectIndex, s.index), "UV_INDEX_URL": "",
		"UV_EXTRA_INDEX_URL": strings.Join(append(strings.Fields(os.Getenv("UV_EXTRA_INDEX_URL")), s.extra...), " "),
		"UV_FIND_LINKS":      strings.Join(s.links, ","), "UV_INSECURE_HOST": strings.Join(s.trusted, " "),
		"SSL_CERT_FILE": cmp.Or(os.Getenv("SSL_CERT_FILE"), s.certificates()),
		// Modules are compiled when they are first imported, and no Python is downloaded behind the user's back.
		"UV_COMPILE_BYTECODE": "0", "UV_PYTHON_DOWNLOADS": "never",
	}
	// These would choose another interpreter, project or environment.
	for name := range strings.FieldsSeq(`UV_PYTHON UV_SYSTEM_PYTHON UV_MANAGED_PYTHON UV_NO_MANAGED_PYTHON UV_PYTHON_PREFERENCE
		UV_PROJECT UV_WORKING_DIR UV_LOCKED UV_FROZEN VIRTUAL_ENV`) {
		env[name] = ""
	}
	if s.ranked == "" {
		env["UV_INDEX_STRATEGY"] = "unsafe-best-match"
	}
	if s.pre {
		env["UV_PRERELEASE"] = "allow"
	}
	if s.pip["keyring-provider"] == "subprocess" {
		env["UV_KEYRING_PROVIDER"] = "subprocess"
	}
	if proxy := s.pip["proxy"]; proxy != "" {
		env["HTTP_PROXY"], env["HTTPS_PROXY"] = proxy, proxy
	}
	for name, variable := range sharedSettings {
		value := s.pip[name]
		if name == "timeout" {
			value, _, _ = strings.Cut(value, ".") // uv takes only whole seconds.
		}
		env[variable] = cmp.Or(os.Getenv(variable), value)
	}
	return env
}

// certificates is the file of authorities that the user has named for any tool, or empty.
func (s settings) certificates() string {
	named := cmp.Or(s.pip["cert"], os.Getenv("REQUESTS_CA_BUNDLE"), os.Getenv("CURL_CA_BUNDLE"))
	if file := os.Getenv("SSL_CERT_FILE"); named == "" && exists(file) {
		return file
	}
	return named
}

func when(condition bool, value string) string {
	if condition {
		return value
	}
	return ""
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "y", "yes", "t", "true", "on"}, strings.ToLower(value))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
