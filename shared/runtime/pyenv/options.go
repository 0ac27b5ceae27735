package pyenv

import (
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// optionPattern matches, at the start of a line, one of the options that say where packages come from.
var optionPattern = regexp.MustCompile(`^(?:(--no-index|--pre|--prefer-binary)(?:\s+|$)|` +
	`(-i|-f|--(?:index-url|extra-index-url|find-links|trusted-host)\b)[\s=]*("[^"]+"|'[^']+'|\S+)\s*)`)

// option is one of those. They are taken out of the lists and made settings, so that they
// mean the same to both installers, and hold for the packages that jetinfer adds.
type option struct{ name, value string }

// takeOptions records the options at the start of a line in a list, and returns the rest of it.
func (m *manifest) takeOptions(list, line string) string {
	for {
		match := optionPattern.FindStringSubmatch(line)
		if match == nil {
			return line
		}
		line = line[len(match[0]):]
		o := option{match[1] + match[2], strings.Trim(match[3], `"'`)}
		if o.name == "-f" || o.name == "--find-links" {
			o = option{"--find-links", m.addLinked(list, o.value)}
		}
		m.options = append(m.options, o)
	}
}

// takeHostOptions records the options of a list that is on the host and outside the folder. The installer
// reads such a list itself, and reports one that it cannot, but does not have it for the packages that jetinfer adds.
func (m *manifest) takeHostOptions(list string) {
	if !path.IsAbs(list) {
		return
	}
	text, _ := readText(os.DirFS(path.Dir(list)), path.Base(list))
	for _, line := range logicalLines(text) {
		m.takeOptions(list, line)
	}
}

// dropRequirements leaves only what says where packages come from.
func (m *manifest) dropRequirements() {
	maps.DeleteFunc(m.lists, func(name, _ string) bool { return m.uv.reason == "" || name != projectFile && name != uvFile })
	m.names, m.constraints, m.installsSelf, m.apart, m.uv.sync = map[string]bool{}, nil, false, false, false
	if m.uv.reason == "" {
		clear(m.files)
	}
	for _, o := range m.options {
		if o.name == "--find-links" && !external(o.value) {
			m.addFiles(path.Clean(o.value))
		}
	}
}

// addLinked adds a folder of packages, and returns its path from the top. Like pip, it looks beside the list first.
func (m *manifest) addLinked(list, target string) string {
	if external(target) {
		return target
	}
	target = strings.TrimPrefix(target, "file:")
	beside := path.Join(path.Dir(list), target)
	if path.IsAbs(beside) && exists(beside) {
		return beside
	}
	found := m.addFiles(beside)
	if found {
		return beside
	}
	m.addFiles(path.Clean(target))
	return target
}

// settings returns the host's settings with the model's own on top, for a copy of the manifest in dir.
func (m *manifest) settings(s settings, dir string) settings {
	s.pip = maps.Clone(s.pip)
	if m.uv.reason != "" {
		hostIndex := s.index
		s.index = ""
		s.applyUV(m.uv.values, dir, func(string) string { return m.uv.reason })
		s.needsUV, s.projectIndex = m.uv.reason, s.index != ""
		if !s.projectIndex {
			s.index = hostIndex
		}
	}
	for _, o := range m.options {
		value := expand(o.value)
		switch o.name {
		case "-i", "--index-url": // In pip this replaces every index so far.
			s.index, s.extra, s.projectIndex = value, nil, false
		case "--extra-index-url":
			s.extra = append(slices.Clip(s.extra), value)
		case "--find-links":
			s.addLink(dir, value)
		case "--trusted-host":
			s.trustHosts([]string{value})
		case "--no-index":
			s.noIndex = true
		case "--pre":
			s.pre = true
		case "--prefer-binary":
			s.pip["prefer-binary"], s.needsPip = "1", o.name
		}
	}
	return s
}

// expand replaces each ${NAME} that is set, as installers do in a list.
func expand(value string) string {
	return referencePattern.ReplaceAllStringFunc(value, func(reference string) string {
		for _, variable := range Environ() {
			if value, found := strings.CutPrefix(variable, strings.Trim(reference, "${}")+"="); found {
				return value
			}
		}
		return reference
	})
}
