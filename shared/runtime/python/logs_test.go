package python_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func TestLogRecordsKeepTheirLevels(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	f.exec(t, `
import logging, warnings
print("open", end="", file=sys.stderr)
logging.getLogger("m").warning("unconfigured")
logging.basicConfig(level=logging.DEBUG, format="%(name)s says %(message)s")
logging.debug("quiet"); logging.info("two\nlines"); logging.critical("x" * 9000)
warnings.warn("old")
thread = threading.Thread(target=os.stat, args=["absent"]); thread.start(); thread.join()`)
	require.NoError(t, f.Close())
	for _, want := range []string{
		`INFO msg=open `, `WARN msg=unconfigured `, `INFO msg="root says two\\nlines"`, `ERROR msg="root says ` + strings.Repeat("x", 9000) + `"`,
		`WARN msg=".*UserWarning: old`, `ERROR msg="Exception in thread .*FileNotFoundError`,
	} {
		require.Regexp(t, want, f.log.String())
	}
	require.NotContains(t, f.log.String(), "quiet")
}

func TestValueErrorsAreLoggedWithinBounds(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	const flood = 300
	for range flood {
		f.fails(t, code("int('a private input')"), infer.InvalidInput, "a private input")
	}
	logged := strings.Count(f.log.String(), `level=WARN msg="predict raised ValueError`)
	require.Positive(t, logged)
	require.Less(t, logged, flood/10)
	f.fails(t, code("\n\nfloat('a private input')"), infer.InvalidInput)
	require.Contains(t, f.log.String(), "line 3, in <module>", "a flood from one place hides no other")
	require.NotContains(t, f.log.String(), "private")
}
