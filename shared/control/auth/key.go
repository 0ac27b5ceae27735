// Package auth knows who holds a key, what they may do, and how often.
package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"regexp"
	"time"

	"golang.org/x/time/rate"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// Role is what the holder of a key may do.
type Role string

// The roles. Each may do all that the one before it may.
const (
	// Anyone is the role of a caller without a key. No key has it.
	Anyone Role = "anyone"
	// Client may call models and see its own tasks.
	Client Role = "client"
	// Operator may also push, remove and see everything.
	Operator Role = "operator"
)

// A name is one token of a NATS subject.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

// CheckHolder does not quote a bad name or role, either of which may be a misplaced key.
func CheckHolder(name string, role Role) error {
	if !namePattern.MatchString(name) {
		return errors.New("the name must have 1 to 64 letters, digits, - and _, and begin with a letter or digit")
	}
	if role != Client && role != Operator {
		return fmt.Errorf("the role must be %s or %s", Client, Operator)
	}
	return nil
}

// NewSecret makes a key of 130 random bits, which needs no escaping in a URL or a shell.
func NewSecret() string { return "jk_" + rand.Text() }

// Digest is all that is kept of a key.
func Digest(secret string) [sha256.Size]byte { return sha256.Sum256([]byte(secret)) }

// Key is one entry of a keys file.
type Key struct {
	Name string
	Role Role
	// Allowance has its models sorted.
	Allowance infer.Allowance

	unloads bool
	digest  [sha256.Size]byte
	// limiter is nil for a key without a rate.
	limiter *rate.Limiter
}

// Permit gives Forbidden unless the key has the role, or a higher one. what names the route or call.
func (k *Key) Permit(needed Role, what string) error {
	if k.Role == Operator || needed == Client || needed == Anyone {
		return nil
	}
	return infer.Errorf(infer.Forbidden, "%s needs an operator's key, and that of %q is a client's", what, k.Name)
}

// PermitUnload gives Forbidden unless the key may load and unload models, or is nil. The role is not enough, since scrapers have it too.
func (k *Key) PermitUnload() error {
	if k == nil || k.unloads {
		return nil
	}
	return infer.Errorf(infer.Forbidden, "the key of %q may not load or unload models; give its entry in the keys file `unload: true`", k.Name)
}

// Spend counts one request against the key's rate. A refusal costs nothing, and says how many seconds to wait.
func (k *Key) Spend() (retryAfter int, err error) {
	now := time.Now()
	if k.limiter == nil || k.limiter.AllowN(now, 1) {
		return 0, nil
	}
	perSecond := float64(k.limiter.Limit())
	retryAfter = max(1, int(math.Ceil((1-k.limiter.TokensAt(now))/perSecond)))
	return retryAfter, infer.Errorf(infer.RateLimited, "the key of %q allows %g requests a second and %d at once; try again in %d s",
		k.Name, perSecond, k.limiter.Burst(), retryAfter)
}

// Holder is the name that a caller's tasks carry. It is empty for a nil key, as where there are none.
func (k *Key) Holder() string {
	if k == nil {
		return ""
	}
	return k.Name
}

// Confinement is the only holder whose tasks the caller may see. It is empty for one who sees all.
func (k *Key) Confinement() string {
	if k == nil || k.Role == Operator {
		return ""
	}
	return k.Name
}

type contextKey struct{}

// NewContext notes the caller's key. The catalog and ingress then hold the caller to the key's allowance.
func NewContext(ctx context.Context, key *Key) context.Context {
	if key != nil {
		ctx = infer.WithAllowance(ctx, key.Allowance)
	}
	return context.WithValue(ctx, contextKey{}, key)
}

// FromContext gives the caller's key, or nil where none is asked for.
func FromContext(ctx context.Context) *Key {
	key, _ := ctx.Value(contextKey{}).(*Key)
	return key
}

// Screen returns err as the key's holder may see it. An operator sees all of it, as does a caller where there are no keys.
func (k *Key) Screen(err error, log *slog.Logger) error {
	if err == nil || k.Confinement() == "" {
		return err
	}
	return infer.Screen(err, log)
}
