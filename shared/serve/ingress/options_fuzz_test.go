package ingress_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// FuzzOptions gives the same text to everything that a query or a header can set.
func FuzzOptions(f *testing.F) {
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	for _, text := range []string{"2", "-1", "1h30m", "2562047h47m16s", "99999999999999999999", parent, parent + "\n", "a=b", "a=b\r\nc: d"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if version, err := ingress.ParseVersion(text); !infertest.Refused(t, err) {
			require.Equal(t, text != "", version > 0)
		}
		timeout, err := ingress.ParseDuration("timeout", text)
		infertest.Refused(t, err)
		for _, traceParent := range []string{parent, text} {
			began := time.Now()
			request, err := ingress.Options{Timeout: timeout, TraceParent: traceParent, TraceState: text}.Request(codec.Call{})
			require.NoError(t, err)
			require.Equal(t, timeout != 0, request.Deadline.After(began))
			for _, value := range request.Headers {
				require.Regexp(t, `^[ -~]{1,512}$`, value)
			}
		}
	})
}
