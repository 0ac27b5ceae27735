package hub

import "time"

// Hurry removes the waits between attempts.
func (c *Client) Hurry() *Client {
	c.backoff = time.Nanosecond
	return c
}
