// Package hub pins and fetches the files that `source` names. Those of Hugging Face repositories are
// pinned to a commit, and go into the cache that the Hub's own tools use. Those on S3 or
// at an https:// URL are pinned to their digest, and go among the blobs of jetinfer's cache.
//
// Errors that come from a server carry a code: NotFound, Forbidden, or Unavailable
// when trying later may help.
package hub

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	defaultEndpoint = "https://huggingface.co"
	defaultStall    = 10 * time.Second
	firstBackoff    = 500 * time.Millisecond
	// The Hub's servers may refuse to send a file above 50 GB in one answer, and still send any range of it.
	wholeSize, rangeSize = 50_000_000_000, 1 << 30
)

// Client talks to one Hub, to S3 and to web servers. It is safe for concurrent use, also by several
// processes that share a cache.
type Client struct {
	log *slog.Logger
	// invalid is a mistake in the environment. It is reported on use, so that it
	// does not stop models that need no Hub.
	invalid    error
	endpoint   *url.URL
	cacheDir   string
	authorizer *authorizer
	offline    bool
	// stall is how long the Hub may stay silent during a request.
	stall   time.Duration
	backoff time.Duration
	after   func(time.Duration) <-chan time.Time
	// A file of the Hub above wholeSize comes in ranges of rangeSize.
	wholeSize, rangeSize int64
	// http is for the Hub, and web for other servers.
	http, web *http.Client
	// cacheOnly forbids every kind of source the network, where offline is about the Hub alone.
	cacheOnly bool

	s3Lock   sync.Mutex
	s3Access *s3Access

	// mu guards held, which has the function that releases each blob that Resolve has downloaded.
	mu   sync.Mutex
	held map[string]func()

	// terminal is nil when progress goes to the log. One download at a time holds bar and draws on it.
	terminal io.Writer
	bar      sync.Mutex
}

// NewClient reads the Hub's standard environment variables and its token file.
func NewClient(log *slog.Logger) *Client {
	c := &Client{log: log, offline: isSet("HF_HUB_OFFLINE"), stall: defaultStall, backoff: firstBackoff, after: time.After}
	c.wholeSize, c.rangeSize = wholeSize, rangeSize
	c.web, c.held = &http.Client{CheckRedirect: checkRedirect}, map[string]func(){}
	if term.IsTerminal(int(os.Stderr.Fd())) && !isSet("HF_HUB_DISABLE_PROGRESS_BARS") {
		c.terminal = os.Stderr
	}
	c.invalid = c.configure()
	return c
}

// NewOfflineClient is NewClient as if HF_HUB_OFFLINE were set: it uses only the cache.
func NewOfflineClient(log *slog.Logger) *Client {
	c := NewClient(log)
	c.offline, c.cacheOnly = true, true
	return c
}

func (c *Client) configure() (err error) {
	c.endpoint, err = url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), defaultEndpoint), "/"))
	if err != nil || c.endpoint.Host == "" || c.endpoint.Scheme != "https" && c.endpoint.Scheme != "http" {
		return fmt.Errorf("HF_ENDPOINT must be a URL such as %s", defaultEndpoint)
	}
	if seconds := os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"); seconds != "" {
		stall, err := time.ParseDuration(seconds + "s")
		if err != nil || stall < 0 || strings.Trim(seconds, "0123456789.") != "" {
			return fmt.Errorf("HF_HUB_DOWNLOAD_TIMEOUT is %q; it must be a number of seconds", seconds)
		}
		c.stall = cmp.Or(stall, defaultStall)
	}

	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	c.cacheDir, err = expandPath(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")))
	if err != nil {
		return fmt.Errorf("finding the Hub's cache folder (set HF_HOME): %w", err)
	}
	c.authorizer = &authorizer{
		origin: c.endpoint, log: c.log, disabled: isSet(noTokenVariable), file: cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token")),
	}
	c.http = &http.Client{Transport: c.authorizer, CheckRedirect: checkRedirect}
	return nil
}

// expandPath reads "~" and variables as the Hub's tools do.
func expandPath(path string) (string, error) {
	path = os.ExpandEnv(filepath.ToSlash(path))
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = home + path[1:]
	}
	return filepath.Abs(path)
}

func isSet(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}
