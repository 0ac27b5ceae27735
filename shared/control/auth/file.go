package auth

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/goccy/go-yaml"
	"golang.org/x/time/rate"

	"github.com/jetinfer/jetinfer/shared/core/charset"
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
	Name   string   `yaml:"name"`
	Role   Role     `yaml:"role"`
	Key    string   `yaml:"key"`
	SHA256 string   `yaml:"sha256"`
	Rate   *float64 `yaml:"rate"`
	Burst  *int     `yaml:"burst"`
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
	keys := make([]*Key, len(entries))
	roles, places := map[string]Role{}, map[[sha256.Size]byte]int{}
	for i, e := range entries {
		key, err := e.key()
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
		if role := roles[key.Name]; role != "" && role != key.Role {
			return nil, fmt.Errorf("entry %d: an earlier entry gives the same name the role %s", i+1, role)
		}
		if place := places[key.digest]; place != 0 {
			return nil, fmt.Errorf("entry %d: entry %d has the same key", i+1, place)
		}
		keys[i], roles[key.Name], places[key.digest] = key, key.Role, i+1
	}
	return keys, nil
}

// decodeNext outlives the decoder's panics, as on a tag before a value that is no list.
func decodeNext(decoder *yaml.Decoder, into *[]entry) (err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("the decoder gave up")
		}
	}()
	return decoder.Decode(into)
}

// withoutSecrets drops the lines of the file that the parser's errors show.
func withoutSecrets(err error) error {
	const form = "the file is a list of entries with name, role, key or sha256, and optionally rate and burst"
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
	key := &Key{Name: e.Name, Role: e.Role, digest: Digest(e.Key)}
	switch digest, err := hex.DecodeString(e.SHA256); {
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
	var err error
	key.limiter, err = e.limiter()
	return key, err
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
