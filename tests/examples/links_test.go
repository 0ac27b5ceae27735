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

// TestLinks follows every relative link in the README, the docs and the examples.
func TestLinks(t *testing.T) {
	t.Parallel()
	root := os.DirFS(mesh.Path())
	link, code := regexp.MustCompile(`\]\(([^)\s]+)`), regexp.MustCompile("`[^`\n]*`")
	followed := 0
	for _, top := range []string{"README.md", "CHANGELOG.md", "docs", "examples"} {
		require.NoError(t, fs.WalkDir(root, top, func(page string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(page) != ".md" {
				return err
			}
			for _, found := range link.FindAllStringSubmatch(code.ReplaceAllString(prose(t, page), ""), -1) {
				target, err := url.Parse(found[1])
				require.NoError(t, err, page)
				if target.IsAbs() {
					continue
				}
				followed++
				file := page
				if target.Path != "" {
					file = path.Join(path.Dir(page), target.Path)
				}
				if _, err := fs.Stat(root, file); assert.NoError(t, err, "%s links to %s", page, target) && target.Fragment != "" {
					assert.Contains(t, anchors(prose(t, file)), target.Fragment, "%s links to %s", page, target)
				}
			}
			return nil
		}))
	}
	require.NotZero(t, followed)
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
