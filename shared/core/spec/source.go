package spec

import (
	"net/url"
	"strings"
)

// HubFile is a file that each replica fetches for itself: one of a Hugging Face
// repository, pinned to a commit, or one at a URL, pinned to its digest.
type HubFile struct {
	// Path is where the file appears in the version's folder.
	Path     string `json:"path"`
	Repo     string `json:"repo,omitempty"`
	Commit   string `json:"commit,omitempty"`
	RepoPath string `json:"repo_path,omitempty"`
	// URL starts with s3:// or https://, and is set in place of the three above. It never holds a secret.
	URL string `json:"url,omitempty"`
	// ETag is the digest of the content: SHA-256, or for the Hub's small files the Git blob id.
	ETag string `json:"etag"`
	Size int64  `json:"size"`
	// Private means that the source had a password or a query, which URL lacks. Replicas
	// could not fetch such a file, so a push stores its content as it does a local file's.
	Private bool `json:"-"`
}

// Source says where the file comes from.
func (f HubFile) Source() string {
	if f.URL != "" {
		return f.URL
	}
	return "hf://" + f.Repo + "/" + f.RepoPath
}

// PublicSource returns an entry of `source` without the parts of a URL that may be secret: user, password, query and fragment.
func PublicSource(source string) string {
	scheme, rest, isURL := strings.Cut(source, "://")
	if bucket, _, _ := strings.Cut(rest, "/"); !isURL || scheme == "hf" || scheme == "s3" && !strings.ContainsAny(bucket, ":@") {
		return source
	}
	parsed, err := url.Parse(source)
	if err != nil || scheme == "s3" {
		return scheme + "://..."
	}
	return (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path, RawPath: parsed.RawPath}).String()
}
