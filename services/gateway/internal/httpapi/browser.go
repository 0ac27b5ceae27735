package httpapi

import (
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// checkBrowser keeps web pages from driving the gateway. A page on another site
// shows in Origin. One that has pointed its own name at this machine shows in Host.
func (o Options) checkBrowser(r *http.Request) error {
	origin := r.Header.Get("Origin")
	if origin != "" {
		if parsed, err := url.Parse(origin); err != nil || !strings.EqualFold(parsed.Host, r.Host) {
			return infer.Errorf(infer.Forbidden, "a page from %.200q may not call this gateway", origin)
		}
	}
	// Beyond loopback, programs use names that the gateway cannot know. They send no Origin.
	if (o.Local || origin != "") && !o.knowsHost(r.Host) {
		return infer.Errorf(infer.Forbidden, "this gateway does not answer to the name %.200q; allow it with --allow-host", r.Host)
	}
	return nil
}

func (o Options) knowsHost(hostPort string) bool {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = strings.Trim(hostPort, "[]")
	}
	// Nobody can point an address, or localhost, anywhere else.
	return net.ParseIP(host) != nil || strings.EqualFold(host, "localhost") ||
		slices.ContainsFunc(o.AllowedHosts, func(allowed string) bool { return strings.EqualFold(allowed, host) })
}
