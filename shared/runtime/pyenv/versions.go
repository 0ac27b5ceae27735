package pyenv

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

const (
	oldestMinor = 10
	// VersionFile is where pyenv, uv and others keep a project's Python version.
	VersionFile = ".python-version"
)

var (
	// Like pip and uv, clausePattern takes a pre-release for its release.
	clausePattern = regexp.MustCompile(`^(===?|~=|!=|<=?|>=?)?\s*v?(\d{1,4}(?:\.\d{1,4}){0,2})(\.\*|\.?(?:a|b|rc|dev)\d*)?$`)
	// pinPattern matches CPython's versions as pyenv and uv write them.
	pinPattern = regexp.MustCompile(`^(?:c?python[@-]?)?(3\.\d{1,4})(?:\.\d+\w*)?(?:$|[-/])`)
)

// release is a Python's major, minor and patch numbers.
type release [3]int

func (r release) compare(other release) int { return slices.Compare(r[:], other[:]) }

// series is the version without its patch number, such as 3.12.
func (r release) series() string { return fmt.Sprintf("%d.%d", r[0], r[1]) }

// versionRange is a set of Python versions, written as in requires-python. An empty one has every version.
type versionRange []func(release) bool

// parseRange reads clauses such as ">=3.11,<3.14". A bare "3.12" is any 3.12.x.
func parseRange(text string) (versionRange, error) {
	var clauses versionRange
	for clause := range strings.SplitSeq(text, ",") {
		clause = strings.TrimSpace(clause)
		if clause == "" {
			continue
		}
		match := clausePattern.FindStringSubmatch(clause)
		if match == nil {
			return nil, fmt.Errorf("%q is not a Python version such as 3.12, or a range such as >=3.11,<3.14", text)
		}
		clauses = append(clauses, parseClause(match[1], match[2], match[3] == ".*"))
	}
	return clauses, nil
}

func parseClause(operator, version string, wildcard bool) func(release) bool {
	var bound release
	numbers := strings.Split(version, ".")
	for i, number := range numbers {
		bound[i], _ = strconv.Atoi(number) // The pattern allows only a few digits.
	}
	return func(r release) bool {
		agrees := func(count int) bool { return slices.Equal(r[:count], bound[:count]) }
		order := r.compare(bound)
		switch operator {
		case "<":
			return order < 0
		case "<=":
			return order <= 0
		case ">":
			return order > 0
		case ">=":
			return order >= 0
		case "~=":
			return order >= 0 && agrees(len(numbers)-1)
		case "":
			return agrees(len(numbers))
		}
		equal := order == 0 || wildcard && agrees(len(numbers))
		return equal == (operator != "!=")
	}
}

func (v versionRange) has(r release) bool {
	return !slices.ContainsFunc(v, func(allows func(release) bool) bool { return !allows(r) })
}

// oldest names the first version in the range that jetinfer runs on, or is empty if there is none.
// It has a patch number only where the latest of its series might not do.
func (v versionRange) oldest() string {
	const most = 99
	for minor := oldestMinor; minor <= most; minor++ {
		if latest := (release{3, minor, most}); v.has(latest) {
			return latest.series()
		}
		for patch := most; patch >= 0; patch-- {
			if v.has(release{3, minor, patch}) {
				return fmt.Sprintf("3.%d.%d", minor, patch)
			}
		}
	}
	return ""
}

// CheckVersion refuses what Requirements.Python cannot be.
func CheckVersion(text string) error {
	allowed, err := parseRange(text)
	if err == nil && allowed.oldest() == "" {
		err = fmt.Errorf("%q allows no Python that jetinfer runs on, which is 3.%d or newer", text, oldestMinor)
	}
	return err
}

// ParseVersionFile turns a VersionFile into a value for Requirements.Python. It drops the patch
// number, which version managers write unasked and which replicas rarely share with a laptop.
func ParseVersionFile(data []byte) (string, error) {
	for line := range strings.Lines(string(charset.Convert(data))) {
		line = strings.TrimSpace(commentPattern.ReplaceAllString(line, ""))
		if line == "" {
			continue
		}
		if line == "system" {
			break
		}
		if match := pinPattern.FindStringSubmatch(line); match != nil {
			line = match[1]
		} else if _, err := parseRange(line); err != nil {
			return "", fmt.Errorf("it does not name a version of CPython, such as 3.%d", oldestMinor+2)
		}
		return line, CheckVersion(line)
	}
	return "", nil
}
