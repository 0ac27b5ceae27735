package auth

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"golang.org/x/time/rate"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	maxFileSize = 1 << 20
	// minSecretLength keeps out keys that can be guessed, since wrong ones are not rate limited.
	minSecretLength = 16
	minRate         = 1e-6
	maxRate         = 1e9
)

// entry is a key as the file has it.
type entry struct {
	Name     string   `yaml:"name"`
	Role     Role     `yaml:"role"`
	Key      string   `yaml:"key"`
	SHA256   string   `yaml:"sha256"`
	Rate     *float64 `yaml:"rate"`
	Burst    *int     `yaml:"burst"`
	Priority string   `yaml:"priority"`
	Models   []string `yaml:"models"`
	Unload   bool     `yaml:"unload"`
}

// Entry is the text for a keys file. It holds the key's digest, and not the key.
func Entry(name string, role Role, secret string) string {
	return fmt.Sprintf("- name: %q\n  role: %s\n  sha256: \"%x\"\n", name, role, Digest(secret))
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("it is larger than %d bytes", maxFileSize)
	}
	return text, err
}

// parse never quotes a value, since its errors reach the log.
func parse(data []byte) ([]*Key, error) {
	text, err := charset.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%w; save the file as UTF-8", err)
	}
	var entries []entry
	decoder := yaml.NewDecoder(bytes.NewReader(text), yaml.Strict())
	for {
		var more []entry
		if err := decodeNext(decoder, &more); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, withoutSecrets(err)
		}
		entries = append(entries, more...)
	}
	if len(entries) == 0 {
		return nil, errors.New("it has no keys; `jetinfer key NAME --role operator` makes one")
	}
	markEmptyModels(text, entries)
	keys := make([]*Key, len(entries))
	holders, places := map[string]*Key{}, map[[sha256.Size]byte]int{}
	for i, e := range entries {
		key, err := e.key()
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
		if earlier := holders[key.Name]; earlier != nil && earlier.Role != key.Role {
			return nil, fmt.Errorf("entry %d: an earlier entry gives the same name the role %s", i+1, earlier.Role)
		} else if earlier != nil && !earlier.Allowance.Equal(key.Allowance) {
			return nil, fmt.Errorf("entry %d: an earlier entry gives the same name another priority or other models", i+1)
		}
		if place := places[key.digest]; place != 0 {
			return nil, fmt.Errorf("entry %d: entry %d has the same key", i+1, place)
		}
		keys[i], holders[key.Name], places[key.digest] = key, key, i+1
	}
	return keys, nil
}

// decodeNext outlives the decoder's panics, as on a tag before a value that is no list.
func decodeNext(decoder *yaml.Decoder, into any) (err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("the decoder gave up")
		}
	}()
	return decoder.Decode(into)
}

// withoutSecrets drops the lines of the file that the parser's errors show.
func withoutSecrets(err error) error {
	const form = "the file is a list of entries with name, role, key or sha256, and optionally rate, burst, priority, unload and a list of models"
	located, ok := errors.AsType[yaml.Error](err)
	if !ok || located.GetToken() == nil {
		return errors.New(form)
	}
	token := located.GetToken()
	if _, unknown := errors.AsType[*yaml.UnknownFieldError](err); unknown && len(token.Value) < minSecretLength {
		return fmt.Errorf("line %d: unknown field %q; %s", token.Position.Line, token.Value, form)
	}
	return fmt.Errorf("line %d cannot be read; %s", token.Position.Line, form)
}

func (e entry) key() (*Key, error) {
	if err := CheckHolder(e.Name, e.Role); err != nil {
		return nil, err
	}
	key := &Key{Name: e.Name, Role: e.Role, unloads: e.Unload, digest: Digest(e.Key)}
	switch digest, err := hex.DecodeString(e.SHA256); {
	case e.Unload && e.Role != Operator:
		return nil, errors.New("unload is for an operator's key")
	case (e.Key == "") == (e.SHA256 == ""):
		return nil, errors.New("give either key or sha256")
	case e.Key == "" && (err != nil || len(digest) != sha256.Size):
		return nil, fmt.Errorf("sha256 must be %d hexadecimal digits; it has %d characters", 2*sha256.Size, len(e.SHA256))
	case e.Key == "" && bytes.Equal(digest, key.digest[:]):
		return nil, errors.New("sha256 is that of an empty key")
	case e.Key == "":
		copy(key.digest[:], digest)
	case len(e.Key) < minSecretLength || strings.ContainsFunc(e.Key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, fmt.Errorf("a key must have at least %d characters, all ASCII and none a space; this one has %d", minSecretLength, len(e.Key))
	}
	var badRate, badAllowance error
	key.limiter, badRate = e.limiter()
	key.Allowance, badAllowance = NewAllowance(e.Role, e.Priority, e.Models)
	return key, cmp.Or(badRate, badAllowance)
}

// NewAllowance checks a key's limits, and quotes none of them. An empty priority and nil models set no limit.
func NewAllowance(role Role, priority string, models []string) (allowance infer.Allowance, err error) {
	if priority != "" {
		parsed, err := infer.ParsePriority(priority)
		if err != nil {
			return allowance, errors.New("priority must be high, normal or low")
		}
		allowance.Priority = &parsed
	}
	switch bad := slices.IndexFunc(models, func(name string) bool { return spec.CheckName(name) != nil }); {
	case models == nil:
	case role == Operator:
		return allowance, errors.New("models is for a client's key, since an operator can push a model that calls any other")
	case len(models) == 0:
		return allowance, errors.New("models is empty; name those that the key may use, or leave it out for all")
	case bad >= 0:
		return allowance, fmt.Errorf("item %d of models is no model's name; give whole names, without wildcards", bad+1)
	default:
		allowance.Models = slices.Compact(slices.Sorted(slices.Values(models)))
	}
	return allowance, nil
}

// Limits is the text that adds an allowance to an Entry.
func Limits(allowance infer.Allowance) (text string) {
	if allowance.Priority != nil {
		text = fmt.Sprintf("  priority: %v\n", *allowance.Priority)
	}
	if len(allowance.Models) > 0 {
		text += fmt.Sprintf("  models: [\"%s\"]\n", strings.Join(allowance.Models, `", "`))
	}
	return text
}

// markEmptyModels tells "models:" without a value, as when its last item was deleted, from no such field, which allows all.
func markEmptyModels(text []byte, entries []entry) {
	var fields []map[string]any
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for more := []map[string]any(nil); decodeNext(decoder, &more) == nil; more = nil {
		fields = append(fields, more...)
	}
	for i := range min(len(fields), len(entries)) {
		if _, given := fields[i]["models"]; given && entries[i].Models == nil {
			entries[i].Models = []string{}
		}
	}
}

func (e entry) limiter() (*rate.Limiter, error) {
	switch {
	case e.Rate == nil && e.Burst != nil:
		return nil, errors.New("burst needs a rate")
	case e.Rate == nil:
		return nil, nil
	case !(*e.Rate >= minRate && *e.Rate <= maxRate):
		return nil, fmt.Errorf("rate is %g; give the requests a second, from %g to %g, or leave it out for no limit", *e.Rate, minRate, maxRate)
	case e.Burst == nil:
		return rate.NewLimiter(rate.Limit(*e.Rate), int(math.Ceil(*e.Rate))), nil
	case *e.Burst < 1:
		return nil, fmt.Errorf("burst is %d; it must be at least 1", *e.Burst)
	default:
		return rate.NewLimiter(rate.Limit(*e.Rate), *e.Burst), nil
	}
}
