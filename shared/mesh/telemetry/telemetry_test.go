package telemetry_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
)

func TestOnlyAWellFormedTraceIsContinued(t *testing.T) {
	const ids = "-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-"
	const parent = "00" + ids + "01"
	long := "a=" + strings.Repeat("x", 255) + ",b=" + strings.Repeat("x", 252)
	for _, c := range []struct{ parent, state, wantParent, wantState string }{
		{parent, "a=1,b=2", parent, "a=1,b=2"},
		{"00" + ids + "00", "", "00" + ids + "00", ""},
		{parent, long, parent, long},
		{parent, long + "x", parent, ""},
		{parent, "a=b\r\nc: d", parent, ""},
		{"01" + ids + "01-later", "", parent, ""},
		{"", "a=1", "", ""},
		{parent + "0", "a=1", "", ""},
		{"ff" + ids + "01", "a=1", "", ""},
		{"00-" + strings.Repeat("0", 32) + "-b7ad6b7169203331-01", "a=1", "", ""},
	} {
		headers := map[string]string{}
		telemetry.Continue(headers, c.parent, c.state)
		require.Equal(t, c.wantParent, headers["traceparent"], c)
		require.Equal(t, c.wantState, headers["tracestate"], c)
	}
}
