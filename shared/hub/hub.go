// Package hub pins and fetches files of Hugging Face repositories.
package hub

import (
	"context"
	"errors"
	"log/slog"

	"github.com/jetinfer/jetinfer/shared/spec"
)

// Client talks to one Hub and keeps its files in the standard cache.
type Client struct{ log *slog.Logger }

// NewClient reads the Hub's standard environment variables.
func NewClient(log *slog.Logger) *Client { return &Client{log: log} }

// Resolve pins the files that source names to a commit.
func (c *Client) Resolve(_ context.Context, _ string, _ []string) ([]spec.HubFile, error) {
	return nil, errors.ErrUnsupported
}

// Fetch returns the file's path in the cache, and downloads it if needed.
func (c *Client) Fetch(_ context.Context, _ spec.HubFile) (string, error) {
	return "", errors.ErrUnsupported
}
