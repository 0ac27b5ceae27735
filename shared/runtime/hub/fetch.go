package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const lockPoll = 50 * time.Millisecond

var errWrongContent = errors.New("the download is not the file that was pinned")

// Fetch returns the file's path in the cache, and downloads it first if needed.
// The path is usually a relative symbolic link, and its content must not be changed.
// A download that is interrupted is resumed by the next call.
//
// A file with a URL is the blob of its digest, which may be evicted unless the caller uses it (cache.Use) or has resolved it.
func (c *Client) Fetch(ctx context.Context, file spec.HubFile) (string, error) {
	if path := bundledFile(file); path != "" {
		return path, nil
	}
	if file.URL != "" {
		path, err := c.fetchURL(ctx, file)
		if err != nil {
			return "", fmt.Errorf("%s: %w", file.URL, err)
		}
		return path, nil
	}
	path, err := c.fetch(ctx, file)
	if err != nil {
		return "", fmt.Errorf("fetching hf://%s/%s@%s: %w", file.Repo, file.RepoPath, file.Commit, err)
	}
	return path, nil
}

func (c *Client) fetch(ctx context.Context, file spec.HubFile) (string, error) {
	if err := errors.Join(checkFile(file), c.invalid); err != nil {
		return "", err
	}
	store := c.store(file.Repo)
	path, blob := store.snapshotPath(file.Commit, file.RepoPath), store.blobPath(file.ETag)
	if hasSize(path, file.Size) {
		return path, nil
	}
	if c.offline && !hasSize(blob, file.Size) {
		return "", infer.Errorf(infer.NotFound, "HF_HUB_OFFLINE is set, and the cache in %s does not have it", c.cacheDir)
	}
	if err := errors.Join(os.MkdirAll(store.locks, folderMode), os.MkdirAll(filepath.Dir(blob), folderMode)); err != nil {
		return "", fmt.Errorf("the cache cannot be written (set HF_HOME): %w", err)
	}
	// Not cache.Lock, whose files the other users of a shared cache could not open.
	lock := flock.New(store.lockPath(file.ETag), flock.SetPermissions(fileMode))
	defer lock.Close()
	if locked, _ := lock.TryLock(); !locked {
		c.log.Info("waiting for another download", "repo", file.Repo, "file", file.RepoPath)
		if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
			return "", fmt.Errorf("locking %s: %w", lock.Path(), err)
		}
	}
	if hasSize(path, file.Size) {
		return path, nil
	}
	if !hasSize(blob, file.Size) {
		if err := c.downloadBlob(ctx, file, blob); err != nil {
			return "", err
		}
	}
	return path, store.link(file)
}

func (c *Client) downloadBlob(ctx context.Context, file spec.HubFile, blob string) error {
	location, huge := url.URL{Path: fmt.Sprintf("/%s/resolve/%s/%s", file.Repo, file.Commit, file.RepoPath)}, file.Size > c.wholeSize
	open := func(ctx context.Context, offset int64) (*http.Response, error) {
		if !huge {
			return c.get(ctx, location.EscapedPath(), offset, 0)
		}
		response, err := c.get(ctx, location.EscapedPath(), offset, min(c.rangeSize, file.Size-offset))
		if _, coded := errors.AsType[*infer.Error](err); err != nil && !coded && ctx.Err() == nil {
			err = fmt.Errorf("%w; a file of this size may need Xet, so run `hf download %s '%s' --revision %s --cache-dir '%s'` on this host, and try again",
				err, file.Repo, file.RepoPath, file.Commit, c.cacheDir)
		}
		return response, err
	}
	return c.download(ctx, file, open, blob+".incomplete", blob)
}

// download fills a partial file, which gets the blob's name only once it is verified.
func (c *Client) download(ctx context.Context, file spec.HubFile, open opener, draft, blob string) (err error) {
	partial, err := os.OpenFile(draft, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return err
	}
	defer partial.Close()
	d := transfer{client: c, file: file, open: open, partial: partial}
	d.written, err = partial.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	resumed := d.written > 0
	d.progress = c.startProgress(file, d.written)
	defer func() { d.progress.finish(err) }()

	err = d.complete(ctx)
	if resumed && errors.Is(err, errWrongContent) {
		// What an earlier process left may be the bad part.
		if err = d.restart(); err == nil {
			err = d.complete(ctx)
		}
	}
	if err == nil {
		if err := errors.Join(partial.Sync(), partial.Close()); err != nil {
			return err
		}
		return os.Rename(partial.Name(), blob)
	}
	if d.written == 0 || errors.Is(err, errWrongContent) {
		return errors.Join(err, partial.Close(), os.Remove(partial.Name()))
	}
	return err
}

// transfer is one download in progress.
type transfer struct {
	client   *Client
	file     spec.HubFile
	open     opener
	partial  *os.File
	written  int64
	progress *progress
}

func (d *transfer) Write(data []byte) (int, error) {
	n, err := d.partial.Write(data)
	d.written += int64(n)
	d.progress.update(d.written, time.Now())
	return n, err
}

func (d *transfer) restart() error {
	d.written = 0
	_, err := d.partial.Seek(0, io.SeekStart)
	return errors.Join(err, d.partial.Truncate(0))
}

// complete gets the missing bytes and verifies the whole. An attempt that gets
// further than any before it starts the count of failures anew.
func (d *transfer) complete(ctx context.Context) error {
	for failures, furthest := 0, d.written; d.written < d.file.Size; {
		err := d.attempt(ctx)
		if err == nil {
			continue
		}
		if d.written > furthest {
			failures, furthest = 0, d.written
		}
		failures++
		d.progress.clear()
		if err := d.client.awaitRetry(ctx, failures, err); err != nil {
			return err
		}
	}
	return d.verify(ctx)
}

// attempt gets all that is missing, or the whole of a range.
func (d *transfer) attempt(ctx context.Context) error {
	response, err := d.open(ctx, d.written)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		if err := d.restart(); err != nil {
			return err
		}
	} else if got := response.Header.Get("Content-Range"); !strings.HasPrefix(got, fmt.Sprintf("bytes %d-", d.written)) {
		return errors.Join(infer.Errorf(infer.Unavailable, "asked for the bytes from %d on, and got %q", d.written, got), d.restart())
	}
	if d.file.URL != "" && response.ContentLength >= 0 && d.written+response.ContentLength != d.file.Size {
		return fmt.Errorf("%w: it has %d bytes, not %d", errWrongContent, d.written+response.ContentLength, d.file.Size)
	}
	// One byte more than is due shows a file that is too long.
	got, err := io.Copy(d, io.LimitReader(response.Body, d.file.Size-d.written+1))
	if err != nil {
		return err
	}
	if wholeRange := response.StatusCode == http.StatusPartialContent && got == d.client.rangeSize; d.written < d.file.Size && !wholeRange {
		return infer.Errorf(infer.Unavailable, "the download ended after %d of %d bytes", d.written, d.file.Size)
	}
	return nil
}

func (d *transfer) verify(ctx context.Context) error {
	if d.written != d.file.Size {
		return fmt.Errorf("%w: it is longer than %d bytes", errWrongContent, d.file.Size)
	}
	hasher := sha256.New()
	if len(d.file.ETag) == hex.EncodedLen(sha1.Size) {
		hasher = sha1.New()
		fmt.Fprintf(hasher, "blob %d\x00", d.file.Size)
	}
	digest, err := digestFile(ctx, d.partial.Name(), hasher)
	if err == nil && digest != d.file.ETag {
		return fmt.Errorf("%w: its digest is %s, not %s", errWrongContent, digest, d.file.ETag)
	}
	return err
}

func digestFile(ctx context.Context, path string, hasher hash.Hash) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	const step = 16 << 20
	for ctx.Err() == nil {
		if _, err := io.CopyN(hasher, file, step); errors.Is(err, io.EOF) {
			return hex.EncodeToString(hasher.Sum(nil)), nil
		} else if err != nil {
			return "", err
		}
	}
	return "", context.Cause(ctx)
}
