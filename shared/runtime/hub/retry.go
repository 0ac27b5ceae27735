package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const (
	maxAttempts = 5
	// maxRetryAfter is twice the five minutes over which the Hub counts requests.
	maxRetryAfter = 10 * time.Minute
)

// busyError is a failure for which the server has named a time to wait.
type busyError struct {
	error
	wait time.Duration
}

func (e busyError) Unwrap() error { return e.error }

// otherRefusal is Unavailable for the statuses that may pass.
func otherRefusal(response *http.Response, answer string) error {
	switch status := response.StatusCode; {
	case status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		return busyError{infer.Errorf(infer.Unavailable, "%s", answer), askedWait(response)}
	default:
		return errors.New(answer)
	}
}

// askedWait is how long a server wants to be left alone, or 0 if it does not say.
func askedWait(response *http.Response) time.Duration {
	after := strings.TrimSpace(response.Header.Get("Retry-After"))
	wait := seconds(after)
	if date, err := http.ParseTime(after); err == nil {
		wait = max(time.Until(date), 0)
	}
	if response.StatusCode != http.StatusTooManyRequests {
		return wait
	}
	// RateLimit lists quotas, such as `"api";r=0;t=55`: none remains of this one, and it is renewed in 55 seconds.
	for quota := range strings.SplitSeq(strings.Join(response.Header.Values("RateLimit"), ","), ",") {
		parameters := map[string]string{}
		for parameter := range strings.SplitSeq(quota, ";") {
			name, value, _ := strings.Cut(parameter, "=")
			parameters[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
		if parameters["r"] == "0" {
			wait = max(wait, seconds(parameters["t"])+time.Second) // It may have been rounded down.
		}
	}
	return wait
}

func seconds(text string) time.Duration {
	n, _ := strconv.ParseUint(text, 10, 31) // Too large a number gives the largest, and anything else 0.
	return time.Duration(n) * time.Second
}

// awaitRetry waits before the next attempt, or returns the error to give up with.
func (c *Client) awaitRetry(ctx context.Context, failures int, cause error) error {
	if !infer.HasCode(cause, infer.Unavailable) || ctx.Err() != nil {
		return cause
	}
	if failures >= maxAttempts {
		return fmt.Errorf("giving up after %d attempts: %w", failures, cause)
	}
	wait := c.backoff << (failures - 1)
	if busy, ok := errors.AsType[busyError](cause); ok {
		wait = max(wait, busy.wait)
	}
	if wait > maxRetryAfter {
		return fmt.Errorf("giving up, since the server asks for a pause of %v: %w", wait.Round(time.Second), cause)
	}
	c.log.Warn("trying the download again", "in", wait, "error", cause)
	select {
	case <-c.after(wait):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
