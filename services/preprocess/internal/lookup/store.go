package lookup

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	firstBackoff   = 50 * time.Millisecond
	maxBackoff     = 2 * time.Second
	maxRedirects   = 3
	maxHeaderBytes = 64 << 10
	idleTimeout    = 90 * time.Second
)

var errUnknownKey = errors.New("unknown key")

// store calls one HTTP service. Its errors reach callers, so they never hold a URL,
// a header or any text of an answer: each of these can carry a secret.
type store struct {
	options *spec.HTTPOptions
	header  http.Header
	client  *http.Client
	log     *slog.Logger
}

// temporaryError is a failure that another attempt may not meet.
type temporaryError struct {
	// what continues "the store ...".
	what string
	// retryAfter is the wait that the store asked for, if any.
	retryAfter time.Duration
}

func (e *temporaryError) Error() string { return "the store " + e.what }

func newStore(options *spec.HTTPOptions, getenv func(string) string, log *slog.Logger) (*store, error) {
	headers, err := options.ExpandHeaders(getenv)
	if err != nil {
		return nil, err
	}
	header := http.Header{"Accept": {"application/json"}, "User-Agent": {"jetinfer"}}
	for name, value := range headers {
		header.Set(name, value)
	}
	return &store{options: options, header: header, log: log, client: &http.Client{
		CheckRedirect: sameOriginOnly,
		Transport: &http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			ForceAttemptHTTP2:      true,
			TLSHandshakeTimeout:    time.Duration(options.Timeout),
			DialContext:            (&net.Dialer{Timeout: time.Duration(options.Timeout)}).DialContext,
			MaxIdleConnsPerHost:    options.Concurrency,
			IdleConnTimeout:        idleTimeout,
			MaxResponseHeaderBytes: maxHeaderBytes,
		},
	}}, nil
}

// sameOriginOnly keeps calls, and the secrets in their headers, on the spec's scheme, host and port.
func sameOriginOnly(next *http.Request, earlier []*http.Request) error {
	if origin := earlier[0].URL; next.URL.Scheme != origin.Scheme || !strings.EqualFold(next.URL.Host, origin.Host) {
		return infer.Errorf(infer.ModelFailed, "the store redirects to another scheme, host or port, which is never followed; put the final address in url")
	}
	if len(earlier) > maxRedirects {
		return infer.Errorf(infer.ModelFailed, "the store redirects more than %d times", maxRedirects)
	}
	return nil
}

// get returns the store's answer for a key, which is valid JSON, or errUnknownKey.
func (s *store) get(ctx context.Context, key string) ([]byte, error) {
	address := strings.ReplaceAll(s.options.URL, spec.KeyPlaceholder, escapeKey(key))
	backoff := firstBackoff
	for attempt := 1; ; attempt++ {
		answer, err := s.attempt(ctx, address)
		temporary, ok := errors.AsType[*temporaryError](err)
		if !ok {
			return answer, err
		}
		// A store that asks for a long rest gets it, but no request waits that out.
		if attempt > *s.options.Retries || temporary.retryAfter > maxBackoff {
			return nil, infer.Errorf(infer.Unavailable, "%v (attempt %d of %d)", temporary, attempt, *s.options.Retries+1)
		}
		select {
		case <-time.After(max(backoff/2+rand.N(backoff/2), temporary.retryAfter)):
			backoff = min(2*backoff, maxBackoff)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *store) attempt(ctx context.Context, address string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(s.options.Timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, infer.Errorf(infer.ModelFailed, "the model's url is not valid with this key")
	}
	// net/http takes the Host header from a field of its own.
	request.Header, request.Host = s.header.Clone(), s.header.Get("Host")
	response, err := s.client.Do(request)
	if err != nil {
		return nil, s.networkError(err)
	}
	defer response.Body.Close()
	// Reading a failure's body too lets its connection be used again.
	limit := s.options.MaxResponseBytes
	body, err := io.ReadAll(io.LimitReader(response.Body, int64(limit)+1))
	if err := statusError(response); err != nil {
		return nil, err
	}
	if err != nil {
		return nil, s.networkError(err)
	}
	if len(body) > limit {
		return nil, infer.Errorf(infer.ModelFailed, "the store's answer is larger than the model's max_response_bytes of %d", limit)
	}
	body = charset.Convert(body)
	if !json.Valid(body) {
		return nil, infer.Errorf(infer.ModelFailed, "the store's answer is not JSON (%d bytes that look like %s)", len(body), http.DetectContentType(body))
	}
	if !utf8.Valid(body) {
		return nil, infer.Errorf(infer.ModelFailed, "the store's answer is not UTF-8, as JSON must be")
	}
	return body, nil
}

func statusError(response *http.Response) error {
	status := response.StatusCode
	if status == http.StatusOK {
		return nil
	}
	what := strings.TrimSpace(fmt.Sprintf("answered %d %s", status, http.StatusText(status)))
	switch {
	case status == http.StatusNotFound:
		return errUnknownKey
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		return &temporaryError{what: what, retryAfter: retryAfter(response.Header.Get("Retry-After"))}
	case status == http.StatusBadRequest, status == http.StatusUnprocessableEntity, status == http.StatusRequestURITooLong:
		// The key is all that differs between calls.
		return infer.Errorf(infer.InvalidInput, "the store %s", what)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return infer.Errorf(infer.ModelFailed, "the store %s; check the model's headers", what)
	default:
		return infer.Errorf(infer.ModelFailed, "the store %s", what)
	}
}

func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(header); err == nil {
		return time.Until(date)
	}
	return 0
}

// networkError logs only causes that are known to quote nothing of the exchange. They name hosts, so callers get none.
func (s *store) networkError(err error) error {
	if refused, ok := errors.AsType[*infer.Error](err); ok {
		return refused
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return &temporaryError{what: fmt.Sprintf("did not answer within %v", time.Duration(s.options.Timeout))}
	}
	if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		s.log.Warn("the store's certificate is not accepted", "error", failure.Err)
		return infer.Errorf(infer.ModelFailed, "the store's certificate is not accepted; the replica's log says why")
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		s.log.Warn("the store cannot be reached", "error", failure)
		return &temporaryError{what: "cannot be reached; the replica's log says why"}
	}
	return &temporaryError{what: "closed the connection early, or does not speak the url's protocol"}
}

// escapeKey leaves nothing that has a meaning in a path or in a query.
func escapeKey(key string) string {
	if strings.Trim(key, ".") == "" {
		return strings.Repeat("%2E", len(key))
	}
	return strings.ReplaceAll(url.QueryEscape(key), "+", "%20")
}
