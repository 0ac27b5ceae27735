package httpapi

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

const (
	parameterPrefix = "param."
	// anyParameter stands for every key that starts with parameterPrefix.
	anyParameter = parameterPrefix + "NAME"
)

// misspeltPrefix matches what people write for parameterPrefix, as in params.k, parm.k and param_k.
var misspeltPrefix = regexp.MustCompile(`(?i)^(pa\w*\.|param(eter)?s?[-_:])`)

// strictQuery makes a route under /api refuse what it would ignore, since the caller would take the answer for that of
// another request. Other routes belong to protocols whose clients add keys of their own, such as Azure's api-version.
// The handlers behind it can therefore use URL.Query.
func strictQuery(pattern string, known []string, next handler) handler {
	if !strings.HasPrefix(pattern, "/api/") {
		return next
	}
	return func(w http.ResponseWriter, r *http.Request) error {
		if r.URL.RawQuery != "" {
			if err := checkQuery(r, known); err != nil {
				return err
			}
		}
		return next(w, r)
	}
}

func checkQuery(r *http.Request, known []string) error {
	query, err := parseQuery(r)
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(query)) {
		isParameter := strings.HasPrefix(key, parameterPrefix) && slices.Contains(known, anyParameter)
		switch {
		case isParameter: // Those have their own checks.
		case !slices.Contains(known, key):
			return infer.Errorf(infer.InvalidInput, "the query has the unknown key %.60q; %s", key, keyHint(key, known))
		case len(query[key]) > 1:
			return infer.Errorf(infer.InvalidInput, "?%s is given %d times; give it once", key, len(query[key]))
		}
	}
	return nil
}

func keyHint(key string, known []string) string {
	if len(known) == 0 {
		return "this route takes no query"
	}
	if !slices.Contains(known, anyParameter) || key == "" {
		return suggest.Hint(key, known)
	}
	name := misspeltPrefix.ReplaceAllString(key, "")
	parameter := fmt.Sprintf("%.66q", parameterPrefix+name)
	if nearest, ok := suggest.Nearest(key, known); ok && name == key {
		return fmt.Sprintf("did you mean %q? A model's parameter would be %s", nearest, parameter)
	}
	return fmt.Sprintf("did you mean %s? This route takes %s", parameter, strings.Join(known, ", "))
}

// parseQuery refuses what URL.Query would silently drop.
func parseQuery(r *http.Request) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, infer.Errorf(infer.InvalidInput, "the query cannot be read: %v", err)
	}
	return query, nil
}
