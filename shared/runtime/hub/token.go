package hub

import (
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
)

const noTokenVariable = "HF_HUB_DISABLE_IMPLICIT_TOKEN"

// authorizer adds the token to requests for the Hub itself. net/http alone would
// also pass it on to a redirect's subdomain, other port or other scheme.
type authorizer struct {
	origin *url.URL
	log    *slog.Logger
	// disabled means that no token is sent. Otherwise it is that of a variable, or else the content of file.
	disabled bool
	file     string

	unreadable, refused sync.Once
}

// token returns "" if there is none to be had, since public files need none. advice says how to replace it.
// The file is read each time, so that a replica which is running sees a new login.
func (a *authorizer) token() (token, advice string) {
	if a.disabled {
		return "", ""
	}
	for _, variable := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"} {
		if token := cleanToken(os.Getenv(variable)); token != "" {
			return token, "set " + variable + " to a token that is valid"
		}
	}
	path, err := expandPath(a.file)
	if err != nil {
		return "", ""
	}
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		a.unreadable.Do(func() { a.log.Warn("cannot read the Hugging Face token", "error", err) })
	}
	return cleanToken(string(content)), "run `hf auth login --force` to replace the one in " + path
}

func cleanToken(text string) string {
	return strings.TrimSpace(strings.NewReplacer("\r", "", "\n", "", "\ufeff", "").Replace(text))
}

// RoundTrip asks again without a token that is refused, since the Hub refuses an expired one even for public files.
// Requests to the Hub have no body, so they can be sent twice.
func (a *authorizer) RoundTrip(request *http.Request) (*http.Response, error) {
	token, advice := a.token()
	if token == "" || request.URL.Scheme != a.origin.Scheme || request.URL.Host != a.origin.Host {
		return http.DefaultTransport.RoundTrip(request)
	}
	signed := request.Clone(request.Context())
	signed.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultTransport.RoundTrip(signed)
	if err != nil || response.StatusCode != http.StatusUnauthorized {
		return response, err
	}
	_ = response.Body.Close()
	a.refused.Do(func() {
		a.log.Warn("the Hub refuses the token, which may have expired; going on without it", "fix", advice)
	})
	return http.DefaultTransport.RoundTrip(request)
}

// advice is for a request that the Hub has answered with 401, as it also does for a repository that does not exist.
func (a *authorizer) advice() string {
	switch token, replace := a.token(); {
	case a.disabled:
		return "check the repository's name; if it is private or gated, unset " + noTokenVariable + ", which keeps any token from being sent"
	case token == "":
		return "check the repository's name, and set HF_TOKEN if it is private or gated"
	default:
		return "the token has expired or is wrong, and the repository is not public: check its name, and " + replace
	}
}
