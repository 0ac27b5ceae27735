package auth

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

const watchInterval = time.Second

var (
	errNoKey    = infer.Errorf(infer.Unauthenticated, "this gateway needs a key; send it as `Authorization: Bearer KEY`")
	errWrongKey = infer.Errorf(infer.Unauthenticated, "this gateway does not know that key")
)

// Keyring holds the keys of one file. It is safe for concurrent use.
type Keyring struct {
	path string
	// text is what keys were read from. Only Watch uses it.
	text []byte
	keys atomic.Pointer[[]*Key]
}

// Open reads a keys file. An empty path gives nil, which stands for asking nobody for a key.
func Open(path string) (*Keyring, error) {
	if path == "" {
		return nil, nil
	}
	ring := &Keyring{path: path}
	ring.keys.Store(&[]*Key{})
	text, err := readFile(path)
	if err == nil {
		_, err = ring.replace(text)
	}
	if err != nil {
		return nil, fmt.Errorf("--keys %s: %w", path, err)
	}
	return ring, nil
}

// Find gives nil for an unknown key. Its time depends on neither the key nor its place in the file.
func (r *Keyring) Find(secret string) *Key { return r.find(Digest(secret)) }

func (r *Keyring) find(digest [sha256.Size]byte) *Key {
	keys, place := *r.keys.Load(), -1
	for i, key := range keys {
		place = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(digest[:], key.digest[:]), i, place)
	}
	if place < 0 {
		return nil
	}
	return keys[place]
}

// Authenticate takes the value of an Authorization header, and fails with Unauthenticated.
func (r *Keyring) Authenticate(authorization string) (*Key, error) {
	scheme, secret, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, errNoKey
	}
	return known(r.Find(strings.TrimSpace(secret)))
}

// Renew gives a key as the file has it now, for a caller who showed it earlier.
func (r *Keyring) Renew(key *Key) (*Key, error) { return known(r.find(key.digest)) }

func known(key *Key) (*Key, error) {
	if key == nil {
		return nil, errWrongKey
	}
	return key, nil
}

// Watch follows the file until ctx ends. revoked, if set, gets the names that have lost a key, or changed their role or allowance.
// A file that cannot be read changes nothing.
func (r *Keyring) Watch(ctx context.Context, log *slog.Logger, revoked func(names []string)) {
	seen, complaint := r.text, ""
	for broker.Sleep(ctx, watchInterval) == nil {
		text, err := readFile(r.path)
		// A file that is half written may be valid, and lack a key's rate. So it has to stay the same for one interval.
		settled := bytes.Equal(text, seen)
		seen = text
		if !settled || err == nil && bytes.Equal(text, r.text) {
			complaint = ""
			continue
		}
		var names []string
		if err == nil {
			names, err = r.replace(text)
		}
		if err != nil {
			if complaint != err.Error() {
				log.Error("the keys file cannot be used, so the earlier keys stay", "file", r.path, "error", err)
			}
			complaint = err.Error()
			continue
		}
		if revoked != nil {
			revoked(names)
		}
		log.Info("reloaded the keys", "keys", len(*r.keys.Load()))
	}
}

func (r *Keyring) replace(text []byte) (revoked []string, err error) {
	keys, err := parse(text)
	if err != nil {
		return nil, err
	}
	byDigest := make(map[[sha256.Size]byte]*Key, len(keys))
	for _, key := range keys {
		byDigest[key.digest] = key
	}
	for _, old := range *r.keys.Load() {
		key := byDigest[old.digest]
		if key == nil || key.Name != old.Name || key.Role != old.Role || !key.Allowance.Equal(old.Allowance) {
			revoked = append(revoked, old.Name)
		} else if a, b := key.limiter, old.limiter; a != nil && b != nil && a.Limit() == b.Limit() && a.Burst() == b.Burst() {
			key.limiter = old.limiter // A reload refills nobody's burst.
		}
	}
	r.text = text
	r.keys.Store(&keys)
	return revoked, nil
}
