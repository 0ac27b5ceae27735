package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"
)

const (
	// pollTime stays under the idle limit of common proxies.
	pollTime = 25 * time.Second
	// pollGrace is how late an answer may be before its connection counts as dead.
	pollGrace    = 15 * time.Second
	firstPause   = 100 * time.Millisecond
	longestPause = 2 * time.Second
)

// Wait returns a task once it has finished. A task that failed or was cancelled is no
// error here: look at its State, or ask for its Result.
//
// Wait outlasts a gateway or broker that is away, however long, so give ctx a deadline
// if it must end. The error then wraps ctx's, and says what last went wrong.
func (c *Client) Wait(ctx context.Context, id string) (Task, error) {
	var lastErr error
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		task, err := c.poll(ctx, id)
		switch {
		case err == nil && task.State.Final():
			return task, nil
		case ctx.Err() != nil:
		case err != nil && !transient(err):
			return Task{}, err
		default:
			lastErr = err
		}
		// The pause counts from the start of a poll, so one that ran its course is followed at once.
		select {
		case <-time.After(pause/2 + rand.N(pause/2) - time.Since(began)):
		case <-ctx.Done():
		}
		if ctx.Err() != nil && lastErr != nil {
			return Task{}, fmt.Errorf("jetinfer: waiting for task %q: %w (last error: %s)", id, ctx.Err(), lastErr.Error())
		}
		if ctx.Err() != nil {
			return Task{}, fmt.Errorf("jetinfer: waiting for task %q: %w", id, ctx.Err())
		}
	}
}

func (c *Client) poll(ctx context.Context, id string) (Task, error) {
	ctx, cancel := context.WithTimeout(ctx, pollTime+pollGrace)
	defer cancel()
	return fetch[Task](ctx, c, call{method: http.MethodGet, path: []string{"tasks", id}, query: url.Values{"wait": {pollTime.String()}}})
}

// transient tells a mesh that is restarting or busy from a mistake that time will not mend.
func transient(err error) bool {
	if answer, ok := errors.AsType[*Error](err); ok {
		switch answer.StatusCode {
		case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			return true
		default:
			return false
		}
	}
	_, lost := errors.AsType[*transportError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return lost && !untrusted && !errors.Is(err, http.ErrSchemeMismatch)
}
