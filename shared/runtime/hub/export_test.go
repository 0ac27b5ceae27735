package hub

import (
	"net/http"
	"time"
)

// Trust has the client reach web servers through a test's transport.
func (c *Client) Trust(transport http.RoundTripper) *Client {
	c.web.Transport = transport
	return c
}

// Hurry removes the waits between attempts.
func (c *Client) Hurry() *Client {
	c.backoff = time.Nanosecond
	return c
}
