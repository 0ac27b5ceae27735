package natsserver

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// maxAcknowledgements is the largest window of a stream, all of whose responses may share one reply subject.
const maxAcknowledgements = 1024

// ClientPermissions is all that the client of that name may do on NATS. deploy/nats has the same for other brokers.
//
// It leaves out enqueue, whose tasks have no owner. Another broker would also send the stream's acknowledgement
// to whatever reply subject the publisher names, with no regard to permissions, and so into any other stream.
// With models, it may call only those.
func ClientPermissions(name string, models ...string) *server.Permissions {
	if len(models) == 0 {
		models = []string{">"}
	}
	var subjects []string
	for _, model := range models {
		subjects = append(subjects, wire.InferPrefix+model, wire.SubmitPrefix+model)
	}
	return confined(append(subjects, wire.ResultPrefix+">"), wire.ClientInboxPrefix+name+".>")
}

// confined permits requests to some subjects, one inbox, and the acknowledgement of a stream's responses.
func confined(subjects []string, inbox string) *server.Permissions {
	return &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: subjects},
		Subscribe: &server.SubjectPermission{Allow: []string{inbox}},
		Response:  &server.ResponsePermission{MaxMsgs: maxAcknowledgements, Expires: time.Hour},
	}
}

// keyCheck admits the holders of keys to the embedded broker.
type keyCheck struct {
	keys   *auth.Keyring
	relays *relays
	// admitting is held while a connection is checked, so that none slips past the revocation of its key.
	admitting sync.RWMutex
}

// Check takes a key as a token, or as the password of its name.
func (k *keyCheck) Check(client server.ClientAuthentication) bool {
	k.admitting.RLock()
	defer k.admitting.RUnlock()
	options := client.GetOpts()
	key := k.keys.Find(cmp.Or(options.Token, options.Password))
	// The broker would list a connection with an nkey under that, and revoke would miss it.
	if key == nil || options.Username != "" && options.Username != key.Name || options.Nkey != "" {
		return false
	}
	user := &server.User{Username: key.Name}
	if key.Role != auth.Operator {
		user.Permissions = ClientPermissions(key.Name, key.Allowance.Models...)
		return k.relays.admit(client, user, wire.ClientInboxPrefix+key.Name, key.Allowance.Priority)
	}
	client.RegisterUser(user)
	return true
}

// watch follows the keys file until ctx ends, and cuts off those who lose a key. With another, they can come back.
func (k *keyCheck) watch(ctx context.Context, running func() *server.Server, log *slog.Logger) {
	k.keys.Watch(ctx, log, func(names []string) {
		k.admitting.Lock()
		k.admitting.Unlock() //nolint:staticcheck // It only waits for checks that began with the earlier keys.
		broker := running()
		for _, name := range names {
			open, err := broker.Connz(&server.ConnzOptions{User: name, Username: true, Limit: math.MaxInt32})
			if err != nil {
				log.Error("cannot find the connections of a revoked key", "name", name, "error", err)
				continue
			}
			for _, connection := range open.Conns {
				_ = broker.DisconnectClientByID(connection.Cid) // It may have left.
			}
		}
	})
}
