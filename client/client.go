// Package client calls jetinfer's models and manages their tasks, through a gateway's HTTP API.
//
// It is the one package of this module that other programs may rely on; all others
// change without notice. It needs only the standard library.
//
// # Inputs
//
// [Client.Predict], [Client.Stream] and [Client.Submit] take one of these as inputs:
//
//   - a map with string keys, or a struct, that has one entry for each of the model's inputs
//   - a slice of those, each of which is one row
//   - a []byte, a string or an [io.Reader]: a raw file, for a model with one BYTES input
//
// An input is a number, a bool, a string or a []byte, or slices or arrays of them nested
// to its shape. NaN, infinities and all 64 bits of an integer arrive as they are. A
// string or a []byte is one BYTES element, so UINT8 values go in an array or a []int.
// A nil pointer or interface leaves out an optional input. A struct's json tags give
// its names, and a [json.Marshaler], such as a [json.RawMessage], writes itself.
//
// # Errors
//
// What the gateway refuses, and what a model fails at, is an [*Error]. Only
// [Client.Wait] tries again by itself.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// maxErrorBody is well above the gateway's longest error. It bounds a proxy's page.
const maxErrorBody = 64 << 10

// Client talks to one gateway, or to a balancer in front of several. It is safe for concurrent use.
type Client struct {
	// URL is the gateway's address, such as "http://127.0.0.1:8000". It may have a path.
	URL string
	// APIKey is sent with each request, for a gateway that has keys.
	APIKey string
	// HTTPClient sends the requests. Nil means [http.DefaultClient].
	HTTPClient *http.Client
}

// Error is an answer that is not a success.
type Error struct {
	// StatusCode is the HTTP status. It is 0 for a stream that fails after its first response.
	StatusCode int
	// Code is a stable name, such as "invalid_input", "not_found", "queue_full" or
	// "model_failed". It is empty if something other than a gateway has answered.
	Code string
	// Message says what is wrong, for people to read.
	Message string
}

func (e *Error) Error() string {
	if e.StatusCode == 0 {
		return fmt.Sprintf("jetinfer: %s: %s", e.Code, e.Message)
	}
	return fmt.Sprintf("jetinfer: %s: %s", strings.TrimSpace(fmt.Sprint(e.StatusCode, " ", e.Code)), e.Message)
}

// call is one request to the gateway.
type call struct {
	method string
	// path has the segments after /api, not yet escaped.
	path        []string
	query       url.Values
	body        io.Reader
	contentType string
	key         string
	accept      string
}

func (c *Client) newRequest(ctx context.Context, call call) (*http.Request, error) {
	base, err := url.Parse(c.URL)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" || strings.ContainsAny(c.URL, "?#") {
		// The URL is not quoted, since it may hold a password.
		return nil, errors.New("jetinfer: Client.URL must have the form http://127.0.0.1:8000")
	}
	target := []string{strings.TrimRight(c.URL, "/"), "api"}
	for _, segment := range call.path {
		// No escape keeps a proxy from folding these away, which would lead to another route.
		if segment == "" || segment == "." || segment == ".." {
			return nil, fmt.Errorf("jetinfer: %q cannot be a model's name or a task's id", segment)
		}
		target = append(target, url.PathEscape(segment))
	}
	request, err := http.NewRequestWithContext(ctx, call.method, strings.Join(target, "/"), call.body)
	if err != nil {
		return nil, fmt.Errorf("jetinfer: %w", err)
	}
	request.URL.RawQuery = call.query.Encode()
	if c.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.APIKey)
	}
	if call.contentType != "" {
		request.Header.Set("Content-Type", call.contentType)
	}
	if call.accept != "" {
		request.Header.Set("Accept", call.accept)
	}
	if call.key != "" {
		request.Header.Set("Idempotency-Key", call.key)
	}
	return request, nil
}

// transportError is a request that got no whole answer.
type transportError struct{ cause error }

func (e *transportError) Error() string { return "jetinfer: " + e.cause.Error() }
func (e *transportError) Unwrap() error { return e.cause }

// open returns only a response that is a success. The caller closes its body.
func (c *Client) open(ctx context.Context, call call) (*http.Response, error) {
	request, err := c.newRequest(ctx, call)
	if err != nil {
		return nil, err
	}
	response, err := cmp.Or(c.HTTPClient, http.DefaultClient).Do(request)
	if err != nil {
		return nil, &transportError{err}
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		return nil, readError(response)
	}
	return response, nil
}

func (c *Client) send(ctx context.Context, call call) (body []byte, contentType string, err error) {
	response, err := c.open(ctx, call)
	if err != nil {
		return nil, "", err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if err != nil {
		return nil, "", &transportError{fmt.Errorf("the answer broke off after %d bytes: %w", len(body), err)}
	}
	return body, response.Header.Get("Content-Type"), nil
}

func readError(response *http.Response) *Error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // The status says enough.
	var failure struct{ Error, Code string }
	if json.Unmarshal(body, &failure) != nil || failure.Code == "" {
		return &Error{StatusCode: response.StatusCode, Message: fmt.Sprintf("%s %.200q", http.StatusText(response.StatusCode), body)}
	}
	return &Error{StatusCode: response.StatusCode, Code: failure.Code, Message: failure.Error}
}

// fetch sends a call and reads its JSON answer.
func fetch[T any](ctx context.Context, c *Client, call call) (T, error) {
	var value, zero T
	body, _, err := c.send(ctx, call)
	if err != nil {
		return zero, err
	}
	if err := json.Unmarshal(body, &value); err != nil {
		return zero, fmt.Errorf("jetinfer: the answer %.100q is not a gateway's: %w", body, err)
	}
	return value, nil
}
