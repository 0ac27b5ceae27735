package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// The Hub lists 1,000 files a page.
const (
	maxPages = 200
	maxFiles = 200_000
)

var nextPagePattern = regexp.MustCompile(`<([^>]+)>\s*;\s*rel="?next\b`)

// Resolve pins files to a commit and returns them sorted by path. It downloads none from the Hub.
//
// The source hf://owner/repo/path[@revision] is one file, whose Path is its base
// name. The source hf://owner/repo[@revision] is the files that match any glob
// of include, or all if there is none; each keeps its path in the repository.
//
// An s3:// or https:// source is downloaded for its digest, and stays in the cache until Close.
//
// Only the Hub knows what a branch or tag stands for, so one that cannot be reached
// is an error. The cache answers instead for a full commit id, and for an offline client.
func (c *Client) Resolve(ctx context.Context, source string, include []string) ([]spec.HubFile, error) {
	files, err := c.resolve(ctx, source, include)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", spec.PublicSource(source), err)
	}
	return files, nil
}

func (c *Client) resolve(ctx context.Context, source string, include []string) ([]spec.HubFile, error) {
	if files, err := bundledPins(source, include); files != nil || err != nil {
		return files, err
	}
	if strings.Contains(source, "://") && !strings.HasPrefix(source, "hf://") {
		return c.resolveURL(ctx, source, include)
	}
	s, err := parseSelection(source, include)
	if err := errors.Join(err, c.invalid); err != nil {
		return nil, err
	}
	if c.offline {
		files, err := c.resolveCached(s)
		if err != nil {
			return nil, fmt.Errorf("HF_HUB_OFFLINE is set, and the cache in %s does not have it: %w", c.cacheDir, err)
		}
		return files, nil
	}
	for failures := 1; ; failures++ {
		files, err := c.resolveOnline(ctx, s)
		if !infer.HasCode(err, infer.Unavailable) {
			return files, err
		}
		// The cache has no listing of this commit, or the Hub would not have been asked. What
		// has been downloaded settles a single file, but may be only a part of a repository.
		if commitPattern.MatchString(s.revision) && s.file != "" {
			if files, missing := c.resolveCached(s); missing == nil {
				return files, nil
			}
		}
		if err := c.awaitRetry(ctx, failures, err); err != nil {
			return nil, c.offerCache(s, err)
		}
	}
}

// offerCache adds to the Hub's failure what an offline client would get instead, if anything.
func (c *Client) offerCache(s selection, failure error) error {
	commit, err := c.store(s.repo).commit(s.revision)
	if err != nil || !infer.HasCode(failure, infer.Unavailable) {
		return failure
	}
	if _, err := os.Stat(c.store(s.repo).snapshotPath(commit, "")); err != nil {
		return failure
	}
	return fmt.Errorf("%w; try again later, or set HF_HUB_OFFLINE=1 to use what the cache has of commit %s", failure, commit)
}

func (c *Client) resolveCached(s selection) ([]spec.HubFile, error) {
	store := c.store(s.repo)
	commit, err := store.commit(s.revision)
	if err != nil {
		return nil, err
	}
	if files, ok := store.listing(commit); ok {
		return s.pick(commit, files)
	}
	files, err := store.scanSnapshot(commit, s)
	if err != nil {
		return nil, err
	}
	if s.file == "" {
		c.log.Warn("the cache has no list of the repository's files, so only those already downloaded are used", "repo", s.repo, "files", len(files))
	}
	return s.pick(commit, files)
}

func (c *Client) resolveOnline(ctx context.Context, s selection) ([]spec.HubFile, error) {
	commit, err := c.askCommit(ctx, s)
	if err != nil {
		return nil, err
	}
	store := c.store(s.repo)
	files, ok := store.listing(commit)
	if !ok {
		files, err = c.askListing(ctx, s.repo, commit)
		if err != nil {
			return nil, err
		}
	}
	picked, err := s.pick(commit, files)
	if err != nil {
		return nil, err
	}
	// The cache may be read-only, which only costs the next offline run its answer.
	if err := store.remember(s.revision, commit, files); err != nil {
		c.log.Debug("cannot note the commit in the Hub's cache", "repo", s.repo, "error", err)
	}
	return picked, nil
}

func (c *Client) askCommit(ctx context.Context, s selection) (string, error) {
	if commitPattern.MatchString(s.revision) {
		return s.revision, nil
	}
	var info struct {
		SHA string `json:"sha"`
	}
	_, err := c.getJSON(ctx, fmt.Sprintf("/api/models/%s/revision/%s", s.repo, url.PathEscape(s.revision)), &info)
	if infer.HasCode(err, infer.NotFound) && s.file == "" && strings.Contains(s.revision, "/") {
		return "", fmt.Errorf("%w; a file's path goes before the @", err)
	}
	if err == nil && !commitPattern.MatchString(info.SHA) {
		err = fmt.Errorf("the Hub says that revision %q is %q, which is not a commit", s.revision, info.SHA)
	}
	return info.SHA, err
}

func (c *Client) askListing(ctx context.Context, repo, commit string) (listing, error) {
	files, query := listing{}, "recursive=true&expand=false"
	for pages := 0; query != ""; pages++ {
		if pages == maxPages || len(files) > maxFiles {
			return nil, infer.Errorf(infer.TooLarge, "the repository's listing is longer than %d pages or %d files", maxPages, maxFiles)
		}
		var page []struct {
			Type, Path, OID, XetHash string
			Size                     int64
			LFS                      struct {
				OID  string
				Size int64
			}
		}
		header, err := c.getJSON(ctx, fmt.Sprintf("/api/models/%s/tree/%s?%s", repo, commit, query), &page)
		if err != nil {
			return nil, err
		}
		for _, item := range page {
			if item.Type == "file" {
				files[item.Path] = entry{Size: item.Size, BlobID: item.OID, SHA256: item.LFS.OID, LFSSize: item.LFS.Size, XetHash: item.XetHash}
			}
		}
		query, err = nextQuery(header)
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// nextQuery returns the query of the next page, or "" after the last. The link's
// host is ignored, since a mirror may pass on that of the Hub behind it.
func nextQuery(header http.Header) (string, error) {
	link := nextPagePattern.FindStringSubmatch(strings.Join(header.Values("Link"), ","))
	if link == nil {
		return "", nil
	}
	_, query, _ := strings.Cut(link[1], "?")
	if query == "" {
		return "", fmt.Errorf("the Hub's link to more files, %q, has no cursor", link[1])
	}
	return query, nil
}
