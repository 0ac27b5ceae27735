package pyenv

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Neither installer has a way to say that another Python would do but its message. These patterns read those.
var (
	// A match of blamePattern puts the failure down to the version of Python.
	blamePattern = regexp.MustCompile(`does not satisfy Python|requires Python|requires a different Python|matching Python [\w ]*tag`)
	// pip says the same of a package that has no wheel for this Python as of one that does not exist.
	absentPattern  = regexp.MustCompile(`No matching distribution found for (\S+)|ResolutionImpossible`)
	networkPattern = regexp.MustCompile(`Retrying \(Retry`)

	neededPattern  = regexp.MustCompile(`(?:does not satisfy Python|requires Python|requires a different Python: \S+ not in) ?'?([<>=!~][<>=!~\d.,* ]*[\d*])`)
	ignoredPattern = regexp.MustCompile(`(\S+) Requires-Python ([<>=!~][<>=!~\d.,* ]*[\d*])`)
	tagPattern     = regexp.MustCompile("`cp3(\\d\\d)`")
)

// installError is an installer's failure.
type installError struct {
	program, output string
	cause           error
	// unrelated means that uv failed too, and did not blame the version of Python.
	unrelated bool
}

func (e *installError) Error() string {
	return fmt.Sprintf("%s ended with %v:\n%s", e.program, e.cause, e.output)
}

func (e *installError) Unwrap() error { return e.cause }

// unwrapped is the output on one line, since uv breaks its sentences.
func (e *installError) unwrapped() string { return strings.Join(strings.Fields(e.output), " ") }

// mayFitOther reports whether an installation that failed could succeed on another version of Python.
func mayFitOther(err error) bool {
	failure, ok := errors.AsType[*installError](err)
	if !ok {
		return false
	}
	output := failure.unwrapped()
	return blamePattern.MatchString(output) || !failure.unrelated && absentPattern.MatchString(output) && !networkPattern.MatchString(output)
}

// neededPython returns the versions of Python that a failed installation asks for, or nothing if it does not say.
func neededPython(err error) string {
	failure, ok := errors.AsType[*installError](err)
	if !ok || !mayFitOther(err) {
		return ""
	}
	output := failure.unwrapped()
	if match := neededPattern.FindStringSubmatch(output); match != nil {
		return match[1]
	}
	if _, offered, found := strings.Cut(output, "we only found wheels"); found {
		if match := tagPattern.FindStringSubmatch(offered); match != nil {
			return "3." + match[1]
		}
	}
	// pip lists every release that it passed over, so only the one that was asked for tells.
	absent := absentPattern.FindStringSubmatch(output)
	if absent == nil {
		return ""
	}
	asked := strings.FieldsFunc(absent[1], func(r rune) bool { return strings.ContainsRune("<>=!~,", r) })
	for _, match := range ignoredPattern.FindAllStringSubmatch(output, -1) {
		unknown := strings.Contains(output, "(from versions: none)")
		if unknown && len(asked) == 1 || slices.Contains(asked, match[1]) || slices.Contains(asked, strings.TrimSuffix(match[1], ".0")) {
			return match[2]
		}
	}
	return ""
}

// explain adds what to do about a failure that no other interpreter here could mend.
func (c choice) explain(err error, tried []basePython) error {
	needed := neededPython(err)
	wanted, invalid := parseRange(needed)
	version := slices.Concat(c.allowed(), wanted).oldest()
	triedOne := slices.ContainsFunc(tried, func(base basePython) bool { return wanted.has(base.Version) })
	switch {
	case invalid == nil && !triedOne && version != "":
		return fmt.Errorf("%w\nThe requirements need Python %s, which this host lacks; %s", err, needed, installAdvice(version))
	case invalid == nil && !triedOne:
		return fmt.Errorf("%w\nThe requirements need Python %s, but this model asks for %v; change one of them", err, needed, c)
	case len(tried) > 1:
		err = fmt.Errorf("%w\nIt failed with each of Python %s", err, listVersions(tried))
	}
	return fmt.Errorf("%w\nTo choose another Python, set `python` in model.yaml. To manage packages yourself, set %s to an interpreter that has them",
		err, pythonVariable)
}
