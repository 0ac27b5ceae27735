package lines_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv/lines"
)

func TestWriter(t *testing.T) {
	var got []string
	w := lines.NewWriter(func(line string) { got = append(got, line) })
	long := strings.Repeat("x", lines.MaxLength)
	for _, chunk := range []string{"o", "ne\r\n \n10%\r20%\r", long, long, "\nbad \xff"} {
		fmt.Fprint(w, chunk)
	}
	w.Flush()
	require.Equal(t, []string{"one", "10%", "20%", long + " [line cut]", "bad \uFFFD"}, got)

	for i := range 100 {
		fmt.Fprintln(w, i)
	}
	require.Regexp(t, `(?s)^80\n.*\n99$`, w.Tail())
}
