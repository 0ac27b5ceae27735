package auth

import (
	"log/slog"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// Screen returns err as the key's holder may see it. An operator sees all of it, as does a caller where there are no keys.
func (k *Key) Screen(err error, log *slog.Logger) error {
	if err == nil || k.Confinement() == "" {
		return err
	}
	return infer.Screen(err, log)
}
