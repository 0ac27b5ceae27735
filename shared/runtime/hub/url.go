package hub

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

// urlStall is how long S3 or a web server may stay silent during a request.
const urlStall = 30 * time.Second

var sha256Pattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// opener asks for a file from offset on. The response is 200 or 206.
type opener func(ctx context.Context, offset int64) (*http.Response, error)

func (c *Client) resolveURL(ctx context.Context, source string, include []string) ([]spec.HubFile, error) {
	switch {
	case c.cacheOnly:
		return nil, infer.Errorf(infer.Unavailable, "only its server knows what it holds now")
	case strings.HasPrefix(source, "s3://"):
		return c.resolveS3(ctx, source, include)
	case !strings.HasPrefix(source, "https://"):
		return nil, infer.Errorf(infer.InvalidInput, "a source starts with hf://, s3:// or https://")
	}
	location, err := url.Parse(source)
	if err != nil || location.Host == "" {
		// The parser's error would repeat the URL, with its secrets.
		return nil, infer.Errorf(infer.InvalidInput, "it is not a valid URL; special characters in a password must be percent-encoded")
	}
	name := path.Base(location.Path)
	if strings.HasSuffix(location.Path, "/") || !validPath(name) {
		return nil, infer.Errorf(infer.InvalidInput, "an https:// source is one file, and must end in that file's name")
	}
	file := spec.HubFile{Path: name, URL: spec.PublicSource(source), Private: location.User != nil || location.RawQuery != ""}
	file, err = c.pin(ctx, file, c.openHTTPS(source))
	if err != nil {
		return nil, err
	}
	return []spec.HubFile{file}, nil
}

func (c *Client) openHTTPS(source string) opener {
	return func(ctx context.Context, offset int64) (*http.Response, error) {
		request, err := newRequest(source, offset)
		if err != nil {
			return nil, err
		}
		// A server that compressed the answer would count a range in other bytes than the file's.
		request.Header.Set("Accept-Encoding", "identity")
		response, err := watch(ctx, request.URL.Host, urlStall, "", func(ctx context.Context) (*http.Response, error) {
			return c.web.Do(request.WithContext(ctx))
		})
		if err != nil {
			return nil, err
		}
		if err := checkDownload(request.URL, response); err != nil {
			return nil, errors.Join(err, response.Body.Close())
		}
		return response, nil
	}
}

func checkDownload(asked *url.URL, response *http.Response) error {
	answer := fmt.Sprintf("%s answered %d %s", response.Request.URL.Host, response.StatusCode, http.StatusText(response.StatusCode))
	kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return infer.Errorf(infer.Forbidden, "%s; a private file needs a signed URL that has not expired, or https://user:password@host/path", answer)
	case status == http.StatusNotFound || status == http.StatusGone:
		return infer.Errorf(infer.NotFound, "%s", answer)
	case status != http.StatusOK && status != http.StatusPartialContent:
		return otherRefusal(response, answer)
	case kind == "text/html" && !strings.HasPrefix(path.Ext(asked.Path), ".htm"):
		return infer.Errorf(infer.InvalidInput, "%s answered with a web page, such as one to sign in; use the link that downloads the file itself", response.Request.URL.Host)
	}
	return nil
}

// pin downloads a file into the cache, since nothing else shows its digest, and keeps it there until Close.
func (c *Client) pin(ctx context.Context, file spec.HubFile, open opener) (spec.HubFile, error) {
	blobs, err := cache.Area(cache.Blobs)
	if err != nil {
		return file, err
	}
	// The draft is named like a blob, so that pruning clears what a killed process has left.
	draft := filepath.Join(blobs, fmt.Sprintf("%x", sha256.Sum256([]byte(file.URL))))
	release, err := cache.Use(ctx, draft)
	if err != nil {
		return file, err
	}
	defer release()
	unlock, err := cache.Lock(ctx, draft+cache.LockSuffix)
	if err != nil {
		return file, err
	}
	defer unlock()
	draft += cache.PartialSuffix
	defer os.Remove(draft)
	for failures := 1; ; failures++ {
		// Each attempt starts anew: with no digest yet, nothing would show that the file changed between two parts.
		file, err = c.downloadWhole(ctx, file, open, draft)
		if err == nil {
			break
		}
		if err := c.awaitRetry(ctx, failures, err); err != nil {
			return file, err
		}
	}
	blob := filepath.Join(blobs, file.ETag)
	if err := c.hold(ctx, blob); err != nil {
		return file, err
	}
	if matches(ctx, blob, file) {
		return file, nil // Checkouts are linked to that one.
	}
	return file, errors.Join(os.Chmod(draft, 0o400), os.Rename(draft, blob))
}

func (c *Client) downloadWhole(ctx context.Context, file spec.HubFile, open opener, to string) (_ spec.HubFile, err error) {
	response, err := open(ctx, 0)
	if err != nil {
		return file, err
	}
	defer response.Body.Close()
	_ = os.Remove(to) // A killed process may have left one that is read-only.
	partial, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return file, err
	}
	file.Size = max(response.ContentLength, 0)
	d, digest := &transfer{partial: partial, progress: c.startProgress(file, 0)}, sha256.New()
	defer func() { d.progress.finish(err) }()
	file.Size, err = io.Copy(io.MultiWriter(d, digest), response.Body)
	file.ETag = hex.EncodeToString(digest.Sum(nil))
	return file, errors.Join(err, partial.Close())
}

func (c *Client) hold(ctx context.Context, blob string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[blob] != nil {
		return nil
	}
	release, err := cache.Use(ctx, blob)
	if err == nil {
		c.held[blob] = release
	}
	return err
}

// Close lets the cache evict the files that Resolve has downloaded.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, release := range c.held {
		release()
	}
	clear(c.held)
}

func matches(ctx context.Context, blob string, file spec.HubFile) bool {
	digest, err := digestFile(ctx, blob, sha256.New())
	return err == nil && digest == file.ETag
}

// fetchURL returns the file's place among the cache's blobs.
func (c *Client) fetchURL(ctx context.Context, file spec.HubFile) (string, error) {
	if !sha256Pattern.MatchString(file.ETag) || file.Size < 0 {
		return "", fmt.Errorf("it is pinned to %d bytes with the digest %q, which is not SHA-256", file.Size, file.ETag)
	}
	blobs, err := cache.Area(cache.Blobs)
	if err != nil {
		return "", err
	}
	blob := filepath.Join(blobs, file.ETag)
	unlock, err := cache.Lock(ctx, blob+cache.LockSuffix)
	if err != nil {
		return "", err
	}
	defer unlock()
	if matches(ctx, blob, file) {
		return blob, nil
	}
	open := c.openHTTPS(file.URL)
	if !strings.HasPrefix(file.URL, "https://") {
		object, err := parseObject(file.URL)
		if err != nil {
			return "", err
		}
		open = c.openS3(object)
	}
	err = c.download(ctx, file, open, blob+cache.PartialSuffix, blob)
	if errors.Is(err, errWrongContent) {
		return "", fmt.Errorf("%w; it has changed since the push, so put the old file back, or push again to serve the new one", err)
	}
	if err != nil {
		return "", err
	}
	return blob, os.Chmod(blob, 0o400)
}
