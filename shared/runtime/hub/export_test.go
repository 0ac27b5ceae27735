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

// NoteWaits has the client append each pause to waits, and go on at once.
func (c *Client) NoteWaits(waits *[]time.Duration) *Client {
	c.after = func(wait time.Duration) <-chan time.Time {
		*waits = append(*waits, wait)
		return time.After(0)
	}
	return c
}

// InRanges has the client treat any file above size as it does a huge one.
func (c *Client) InRanges(size int64) *Client {
	c.wholeSize, c.rangeSize = size, size
	return c
}

// AskedWait is exported for fuzzing.
var AskedWait = askedWait
