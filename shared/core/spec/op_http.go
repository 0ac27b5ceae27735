package spec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// KeyPlaceholder stands for the key in HTTPOptions.URL.
const KeyPlaceholder = "{key}"

// MaxHTTPOutput bounds the bytes that one run of the http operation makes.
const MaxHTTPOutput = 64 << 20

const (
	defaultHTTPTimeout     = 2 * time.Second
	defaultHTTPRetries     = 2
	maxHTTPRetries         = 10
	defaultHTTPConcurrency = 16
	maxHTTPConcurrency     = 1024
	defaultHTTPKeys        = 1024
	maxHTTPKeys            = 1 << 20
	defaultResponseBytes   = 1 << 20
	// An instance mostly waits, and holds one request while it does.
	httpInstances = 32
)

var (
	urlParts = regexp.MustCompile(`^(?i:https?)://([^/?]*)(.*)$`)
	// With any of these in a path, net/url would escape it anew and undo the escaping of keys.
	unescapedInURL  = regexp.MustCompile(`[^A-Za-z0-9._~!$&'()*+,;=:@/?%\[\]-]`)
	brokenEscape    = regexp.MustCompile(`%[[:xdigit:]]?([^[:xdigit:]]|$)`)
	headerName      = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
	headerVariable  = regexp.MustCompile(`\$\{([A-Za-z_][A-Za-z0-9_]*)\}`)
	headerControl   = regexp.MustCompile(`[\x00-\x08\x0a-\x1f\x7f]`)
	indexInBrackets = regexp.MustCompile(`\w\[\d+\]`)
)

// Duration is a time.Duration whose JSON form is text, such as "500ms".
type Duration time.Duration

// MarshalJSON writes the duration with its unit.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(time.Duration(d).String()) }

// UnmarshalJSON reads a duration with its unit.
func (d *Duration) UnmarshalJSON(text []byte) error {
	parsed, err := time.ParseDuration(strings.Trim(string(text), `"`))
	if err != nil {
		return fmt.Errorf("expected a duration with its unit, such as 500ms or 2s, not %s", text)
	}
	*d = Duration(parsed)
	return nil
}

// HTTPOptions configures the operation that looks keys up in a service that answers with JSON.
type HTTPOptions struct {
	// URL has KeyPlaceholder in its path or query.
	URL string `json:"url"`
	// Headers may refer to the replica's environment as ${VAR}. See ExpandHeaders.
	Headers map[string]string `json:"headers,omitempty"`
	// Paths gives, in GJSON syntax, where each output is in an answer.
	Paths map[string]string `json:"paths"`
	// Defaults gives outputs their value for a missing field or an unknown key. See DefaultRow.
	Defaults map[string]json.RawMessage `json:"defaults,omitempty"`
	// Timeout bounds one attempt.
	Timeout Duration `json:"timeout"`
	// Retries is how many attempts may follow the first. It is not nil once complete.
	Retries *int `json:"retries"`
	// Concurrency is how many calls one request makes at once.
	Concurrency int `json:"concurrency"`
	// MaxKeys bounds the rows of one request.
	MaxKeys          int `json:"max_keys"`
	MaxResponseBytes int `json:"max_response_bytes"`
}

// Complete implements Operation.
func (o *HTTPOptions) Complete(v *Version, _ fs.FS) error {
	if err := cmp.Or(o.checkURL(), o.checkHeaders(), o.completeLimits(), checkLookupOutputs(v.Outputs)); err != nil {
		return err
	}
	if err := o.completeFields(v.Outputs); err != nil {
		return err
	}
	// Requests never merge. A failed batch is run again in halves, which would
	// multiply the calls to a store just when it is failing.
	v.Batch, v.Instances = nil, httpInstances
	key := acceptInput(v, tensor.Info{Name: "key", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}},
		tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64, tensor.Uint8, tensor.Uint16, tensor.Uint32, tensor.Uint64)
	return setSignature(v, "http", []tensor.Info{key}, v.Outputs)
}

// ExpandHeaders returns the headers with each ${VAR} replaced by what getenv gives
// for it, which must not be empty. Errors never hold a value.
func (o *HTTPOptions) ExpandHeaders(getenv func(string) string) (map[string]string, error) {
	headers := make(map[string]string, len(o.Headers))
	for _, name := range slices.Sorted(maps.Keys(o.Headers)) {
		var err error
		headers[name] = headerVariable.ReplaceAllStringFunc(o.Headers[name], func(reference string) string {
			variable := headerVariable.FindStringSubmatch(reference)[1]
			// A secret that came from a file often ends in a line break.
			value := strings.TrimSpace(getenv(variable))
			if value == "" {
				err = fmt.Errorf("header %s needs the environment variable %s; set it where the preprocess replica runs", name, variable)
			} else if headerControl.MatchString(value) {
				err = fmt.Errorf("header %s cannot take the environment variable %s, which holds a control character", name, variable)
			}
			return value
		})
		if err != nil {
			return nil, err
		}
	}
	return headers, nil
}

// checkURL does not repeat the URL, in case a secret was put there.
func (o *HTTPOptions) checkURL() error {
	parts := urlParts.FindStringSubmatch(o.URL)
	if parts == nil {
		return optionError("url", "must be an http or https address, such as http://store.example/users/%s", KeyPlaceholder)
	}
	authority, target := parts[1], parts[2]
	switch {
	case strings.Contains(o.URL, "${"):
		return optionError("url", "cannot use ${VAR}; only headers can")
	case strings.Contains(authority, KeyPlaceholder):
		return optionError("url", "has %s in its host or port, which callers may not choose; put it in the path or the query", KeyPlaceholder)
	case strings.Contains(authority, "@"):
		return optionError("url", "holds credentials, which would be stored with the model; use headers with ${VAR}")
	case !strings.Contains(target, KeyPlaceholder):
		return optionError("url", "needs %s in its path or query", KeyPlaceholder)
	case brokenEscape.MatchString(target):
		return optionError("url", "has a %% without two hex digits after it; write it as %%25")
	}
	if char := unescapedInURL.FindString(strings.ReplaceAll(target, KeyPlaceholder, "")); char != "" {
		return optionError("url", "has %q, which must be written as %s", char, url.PathEscape(char))
	}
	if parsed, err := url.Parse("http://" + authority); err != nil || parsed.Hostname() == "" || parsed.Host != authority {
		return optionError("url", "has %q where a host and an optional port belong", authority)
	}
	return nil
}

func (o *HTTPOptions) checkHeaders() error {
	for _, name := range slices.Sorted(maps.Keys(o.Headers)) {
		switch literal := headerVariable.ReplaceAllString(o.Headers[name], ""); {
		case !headerName.MatchString(name):
			return entryError("headers", name, "is not a valid name for a header")
		case headerControl.MatchString(literal):
			return entryError("headers", name, "holds a line break or another control character")
		case strings.Contains(literal, "${"):
			return entryError("headers", name, "has a ${ that is not of the form ${VAR}")
		}
	}
	return nil
}

func (o *HTTPOptions) completeLimits() error {
	o.Timeout = cmp.Or(o.Timeout, Duration(defaultHTTPTimeout))
	if o.Timeout < 0 {
		return optionError("timeout", "is %v; it must be above 0", time.Duration(o.Timeout))
	}
	o.Retries = cmp.Or(o.Retries, new(defaultHTTPRetries))
	if *o.Retries < 0 || *o.Retries > maxHTTPRetries {
		return optionError("retries", "is %d; it must be from 0 to %d", *o.Retries, maxHTTPRetries)
	}
	return cmp.Or(
		countOption("concurrency", &o.Concurrency, defaultHTTPConcurrency, maxHTTPConcurrency),
		countOption("max_keys", &o.MaxKeys, defaultHTTPKeys, maxHTTPKeys),
		countOption("max_response_bytes", &o.MaxResponseBytes, defaultResponseBytes, MaxHTTPOutput),
	)
}

func checkLookupOutputs(outputs []tensor.Info) error {
	if len(outputs) == 0 {
		return &FieldError{Path: []string{"outputs"},
			Message: "the http operation needs its outputs declared, as in outputs: [{name: age, datatype: FP32, shape: [-1]}]"}
	}
	for i, output := range outputs {
		if !output.Datatype.Valid() {
			return declarationError("outputs", i, "datatype", "%q needs a datatype, such as FP32", output.Name)
		}
		if output.AnyRank || !output.HasRows() || output.Shape[1:].Validate() != nil {
			return declarationError("outputs", i, "shape",
				"%q has shape %v, but the http operation needs -1 for the keys and then fixed sizes, as in [-1, 4]", output.Name, output.Shape)
		}
		if elements, limit := output.Shape[1:].Elements(), MaxHTTPOutput/tensor.FP64.Size(); elements < 1 || elements > limit {
			return declarationError("outputs", i, "shape", "%q has %d values for each key; it must have from 1 to %d", output.Name, elements, limit)
		}
		if output.Optional {
			return declarationError("outputs", i, "optional", "%q cannot be optional in the http operation; give it a value under defaults", output.Name)
		}
	}
	return nil
}

func (o *HTTPOptions) completeFields(outputs []tensor.Info) error {
	if err := cmp.Or(checkOutputKeys("paths", o.Paths, outputs), checkOutputKeys("defaults", o.Defaults, outputs)); err != nil {
		return err
	}
	paths := make(map[string]string, len(outputs))
	for _, output := range outputs {
		path := cmp.Or(o.Paths[output.Name], gjson.Escape(output.Name))
		// With defaults, a JSONPath would silently match nothing.
		if strings.HasPrefix(path, "$.") || strings.HasPrefix(path, "$[") || indexInBrackets.MatchString(path) {
			return entryError("paths", output.Name, "is %q, which is JSONPath; write names and indexes with dots, as in rows.0.age", path)
		}
		paths[output.Name] = path
		if _, err := o.DefaultRow(output); err != nil {
			return entryError("defaults", output.Name, "%v", err)
		}
	}
	o.Paths = paths
	return nil
}

func checkOutputKeys[T any](key string, entries map[string]T, outputs []tensor.Info) error {
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if _, ok := tensor.FindInfo(outputs, name); !ok {
			return entryError(key, name, "is not an output; there are %s", tensor.Names(outputs))
		}
	}
	return nil
}

// entryError is a mistake in one entry of an option that is a map.
func entryError(key, name, format string, args ...any) *FieldError {
	return &FieldError{Path: []string{"with", key, name}, Message: fmt.Sprintf("%s: %q %s", key, name, fmt.Sprintf(format, args...))}
}
