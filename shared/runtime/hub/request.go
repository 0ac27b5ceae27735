package hub

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	maxRedirects = 10
	maxJSONSize  = 32 << 20
	gatedAdvice  = "if the repository is gated, accept its terms on the Hub and set HF_TOKEN to a token that may read it"
)

// finalError is a failed request that the connection is not to blame for, so watch passes it on as it is.
type finalError struct{ error }

// checkRedirect keeps what is private from the next host. net/http would name the previous URL to it, with the signature
// in its query, and would go on without TLS. A URL's password does not pass, since it is part of that URL alone.
func checkRedirect(next *http.Request, earlier []*http.Request) error {
	next.Header.Del("Referer")
	switch previous := earlier[len(earlier)-1].URL; {
	case previous.Scheme == "https" && next.URL.Scheme != "https":
		return finalError{infer.Errorf(infer.Forbidden, "%s redirects to %s://%s, which is not encrypted", previous.Host, next.URL.Scheme, next.URL.Host)}
	case len(earlier) >= maxRedirects:
		return finalError{fmt.Errorf("%s redirects more than %d times", earlier[0].URL.Host, maxRedirects)}
	}
	return nil
}

func newRequest(location string, offset int64) (*http.Request, error) {
	request, err := http.NewRequest(http.MethodGet, location, nil)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid URL", spec.PublicSource(location))
	}
	request.Header.Set("User-Agent", "jetinfer")
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	return request, nil
}

// watch makes a request with send, and ends it when host is silent for stall, also in the body. hint names the setting for that.
func watch(ctx context.Context, host string, stall time.Duration, hint string, send func(context.Context) (*http.Response, error)) (*http.Response, error) {
	body := &watchedBody{caller: ctx, host: host, stall: stall}
	ctx, body.cancel = context.WithCancelCause(ctx)
	body.timer = time.AfterFunc(stall, func() { body.cancel(fmt.Errorf("nothing arrived for %v%s", stall, hint)) })
	response, err := send(ctx)
	body.timer.Stop()
	if err != nil {
		body.cancel(nil)
		return nil, body.explain(err)
	}
	body.ReadCloser, response.Body = response.Body, body
	return response, nil
}

// get asks for a path of the Hub from offset on, and for length bytes at most unless that is 0. The response is 200 or 206.
// Failures that may pass, also in reading the body, are Unavailable.
func (c *Client) get(ctx context.Context, path string, offset, length int64) (*http.Response, error) {
	request, err := newRequest(c.endpoint.String()+path, offset)
	if err != nil {
		return nil, err
	}
	if length > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	}
	response, err := watch(ctx, c.endpoint.Host, c.stall, " (HF_HUB_DOWNLOAD_TIMEOUT)", func(ctx context.Context) (*http.Response, error) {
		return c.http.Do(request.WithContext(ctx))
	})
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		defer response.Body.Close()
		return nil, c.refusal(response)
	}
	return response, nil
}

func (c *Client) getJSON(ctx context.Context, path string, into any) (http.Header, error) {
	response, err := c.get(ctx, path, 0, 0)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxJSONSize))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return nil, fmt.Errorf("%s does not answer as a Hub does (check HF_ENDPOINT): %w", c.endpoint.Host, err)
	}
	return response.Header, nil
}

// watchedBody ends its request when a read has to wait too long.
type watchedBody struct {
	io.ReadCloser
	caller context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	stall  time.Duration
	host   string
}

func (b *watchedBody) Read(buf []byte) (int, error) {
	b.timer.Reset(b.stall)
	n, err := b.ReadCloser.Read(buf)
	b.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

func (b *watchedBody) explain(err error) error {
	if b.caller.Err() != nil {
		return context.Cause(b.caller)
	}
	if final, ok := errors.AsType[finalError](err); ok {
		return final.error
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the connection to %s failed: %w; SSL_CERT_FILE names the authorities to trust", b.host, untrusted)
	}
	// After a redirect the URL holds a signature, which has no place in a log.
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return infer.Errorf(infer.Unavailable, "the connection to %s failed: %v", b.host, err)
}

func (c *Client) refusal(response *http.Response) error {
	answer := fmt.Sprintf("%s answered %d %s", c.endpoint.Host, response.StatusCode, http.StatusText(response.StatusCode))
	if reason := response.Header.Get("X-Error-Message"); reason != "" {
		answer += fmt.Sprintf(" (%.300q)", reason)
	}
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized:
		return infer.Errorf(infer.Forbidden, "%s; %s", answer, c.authorizer.advice())
	case status == http.StatusTooManyRequests && response.Request.Header.Get("Authorization") == "":
		return otherRefusal(response, answer+"; the Hub allows more requests with a valid HF_TOKEN")
	case status == http.StatusForbidden:
		return infer.Errorf(infer.Forbidden, "%s; %s", answer, gatedAdvice)
	case status == http.StatusNotFound:
		return infer.Errorf(infer.NotFound, "%s; check the repository's name and the revision", answer)
	default:
		return otherRefusal(response, answer)
	}
}
