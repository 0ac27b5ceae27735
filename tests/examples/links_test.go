package examples

import (
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

var (
	// link matches a link's target, and before it the link's text if that is one Go name, such as `Queue.Send`.
	link = regexp.MustCompile("(?:\\[`([\\w.]+)`)?\\]\\(([^)\\s]+)")
	// codeSpan matches code within a line, and the bracket after it if it ends a link's text.
	codeSpan = regexp.MustCompile("`[^`\n]*`\\]?")
)

// TestLinks follows every relative link in the repository's Markdown. A link from a Go name to a Go file
// must lead to that name's declaration, so that docs/internals keeps up with the code.
func TestLinks(t *testing.T) {
	t.Parallel()
	followed := 0
	require.NoError(t, fs.WalkDir(os.DirFS(mesh.Path()), ".", func(page string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (page == "bin" || page != "." && strings.HasPrefix(entry.Name(), ".")): // Tools and environments.
			return fs.SkipDir
		case path.Ext(page) != ".md":
			return nil
		}
		text := codeSpan.ReplaceAllStringFunc(prose(t, page), func(span string) string {
			if strings.HasSuffix(span, "]") {
				return span
			}
			return ""
		})
		for _, found := range link.FindAllStringSubmatch(text, -1) {
			target, err := url.Parse(found[2])
			require.NoError(t, err, page)
			if !target.IsAbs() {
				followed++
				checkLink(t, page, found[1], target)
			}
		}
		return nil
	}))
	require.NotZero(t, followed)
}

func checkLink(t *testing.T, page, name string, target *url.URL) {
	file := page
	if target.Path != "" {
		file = path.Join(path.Dir(page), target.Path)
	}
	_, err := os.Stat(mesh.Path(file))
	switch {
	case err != nil:
		t.Errorf("%s links to %s: %v", page, target, err)
	case target.Fragment != "":
		assert.Contains(t, anchors(prose(t, file)), target.Fragment, "%s links to %s", page, target)
	case name != "" && path.Ext(file) == ".go":
		assert.True(t, declares(mesh.Read(t, file), name), "%s says that %s declares %s", page, file, name)
	}
}

// declares reports whether Go source has a function or type, which may be qualified by its package, or a method of a type.
func declares(source, name string) bool {
	pattern := `^(func|type) (\(.*?\) )?` + name
	if qualifier, last, qualified := strings.Cut(name, "."); qualified {
		pattern = `(^func \(\w+ \*?` + qualifier + `\) |^package ` + qualifier + `$(?s:.*)^(func|type) )` + last
	}
	return regexp.MustCompile(`(?m)` + pattern + `\b`).MatchString(source)
}

// prose is a page without its blocks of code.
func prose(t *testing.T, page string) string {
	return regexp.MustCompile("(?ms)^ *```.*?^ *```").ReplaceAllString(mesh.Read(t, page), "")
}

// anchors names a page's headings as GitHub does.
func anchors(text string) (names []string) {
	punctuation, seen := regexp.MustCompile(`[^\pL\pN _-]`), map[string]int{}
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
		name := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")
		seen[name]++
		if seen[name] > 1 {
			name += "-" + strconv.Itoa(seen[name]-1)
		}
		names = append(names, name)
	}
	return names
}
