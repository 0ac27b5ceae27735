package httpapi

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func TestWhoMayAddressTheGateway(t *testing.T) {
	for _, c := range []struct {
		host, origin  string
		local, beyond bool
	}{
		{"127.0.0.1:8000", "", true, true},
		{"[::1]:8000", "http://[::1]:8000", true, true},
		{"[::1]", "", true, true},
		{"LocalHost", "http://localhost", true, true},
		{"Allowed.test:443", "https://allowed.test:443", true, true},
		{"gateway.test:8000", "", false, true},
		{"localhost.other.test", "", false, true},
		{"other.test:8000", "http://other.test:8000", false, false},
		{"127.0.0.1:8000", "http://127.0.0.1:3000", false, false},
		{"127.0.0.1:8000", "null", false, false},
		{"127.0.0.1:8000", "://", false, false},
		{"", "null", false, false},
	} {
		request := &http.Request{Host: c.host, Header: http.Header{"Origin": {c.origin}}}
		for local, allowed := range map[bool]bool{true: c.local, false: c.beyond} {
			err := Options{Local: local, AllowedHosts: []string{"allowed.test"}}.checkBrowser(request)
			require.Equal(t, allowed, err == nil, "%+v, local %v", c, local)
			require.Equal(t, !allowed, infer.HasCode(err, infer.Forbidden))
		}
	}
}
