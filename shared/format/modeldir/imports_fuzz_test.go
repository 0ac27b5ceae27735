package modeldir

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParseImports(f *testing.F) {
	for _, seed := range []string{"from ..a.b import (c as d,\n e)", "import a, \\\r\n b; '''import c", "from import", "import\\"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		for _, found := range parseImports(source) {
			require.NotEmpty(t, found.name)
		}
	})
}
