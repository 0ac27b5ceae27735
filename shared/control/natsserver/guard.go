package natsserver

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/peer"
)

// ownUser is the name of the broker's own process and its children. No key can have it.
const ownUser = "(jetinfer)"

// signInSeconds replaces the server's 2 s, which a client on a busy host can miss.
const signInSeconds = 10

// gate admits the broker's own connections, and leaves all others to a check of keys or of local users.
type gate struct {
	// own is the key of ownUser. It lasts as long as the broker.
	own    string
	relays *relays
	others server.Authentication
}

// Check implements server.Authentication. A relay signs in while the check of its caller is still under way.
func (g *gate) Check(client server.ClientAuthentication) bool {
	token := client.GetOpts().Token
	if subtle.ConstantTimeCompare([]byte(token), []byte(g.own)) == 1 {
		client.RegisterUser(&server.User{Username: ownUser})
		return true
	}
	if user, ok := g.relays.logins.Load(token); ok {
		client.RegisterUser(user.(*server.User))
		return true
	}
	return g.others.Check(client)
}

// guard adds TLS and the checks of who connects to the options, and refuses a broker that would be open to others.
func (s *Server) guard(options *server.Options, config Config, log *slog.Logger) error {
	access, lookup := config.Access, peerLookup(config.PeerUser)
	if lookup == nil {
		lookup = peer.User
	}
	keys, err := auth.Open(access.KeysFile)
	if err != nil {
		return err
	}
	if keys != nil && namesUsers(options) {
		return errors.New("--keys would override the users in --config; use one or the other")
	}
	if err := s.addTLS(options, access); err != nil {
		return err
	}
	if !broker.IsLoopback(options.Host) && options.TLSConfig == nil {
		access.WarnIfClear(log, options.Host)
	}
	opening := findOpening(options, keys != nil)
	if opening != nil && !access.Insecure {
		return opening
	}
	switch {
	case keys != nil:
		s.keys = &keyCheck{keys: keys, relays: s.relays}
		s.addGate(options, s.keys)
	case broker.IsLoopback(options.Host) && !namesUsers(options) && !options.TLSVerify && findOpenClientPort(options) == "":
		s.addGate(options, localCheck{lookup: lookup, relays: s.relays, log: log})
	}
	if c := &options.Cluster; c.Port != 0 && broker.IsLoopback(c.Host) && c.Username == "" && c.TLSConfig == nil {
		// Unless the cluster has a user, the server obeys a route that never signs in.
		c.Username, options.CustomRouterAuthentication = "owner", routeCheck{lookup, s.server.Load}
		c.AuthTimeout = max(c.AuthTimeout, signInSeconds)
	}
	return nil
}

func (s *Server) addGate(options *server.Options, others server.Authentication) {
	s.own = auth.NewSecret()
	options.CustomClientAuthentication = &gate{own: s.own, relays: s.relays, others: others}
	options.AuthTimeout = max(options.AuthTimeout, signInSeconds)
}

func (s *Server) addTLS(options *server.Options, access auth.Config) error {
	certified, err := access.TLS()
	if certified == nil {
		return err
	}
	if options.TLSConfig != nil {
		return errors.New("--tls-cert would override the tls block in --config; use one or the other")
	}
	options.TLSConfig, s.fingerprint = certified, broker.Fingerprint(certified.Certificates[0].Certificate[0])
	return nil
}

// findOpening describes a way in that neither credentials nor the check of local users would guard.
func findOpening(o *server.Options, keyed bool) error {
	refuse := func(what, remedy string) error {
		return fmt.Errorf("the broker would %s without credentials, and whoever reaches it can run code on every replica; %s, or pass --insecure", what, remedy)
	}
	const addUsers = "give it --keys, set up authorization with --config"
	switch c, g := o.Cluster, o.Gateway; {
	case c.Port != 0 && !broker.IsLoopback(c.Host) && c.Username == "" && c.TLSConfig == nil:
		return refuse(fmt.Sprint("take routes on port ", c.Port), "add authorization or tls to the cluster block in --config")
	case g.Port != 0 && g.Username == "" && g.TLSConfig == nil:
		return refuse(fmt.Sprint("take other clusters on port ", g.Port), "add authorization or tls to the gateway block in --config")
	case keyed:
		return nil
	case admitsAnyone(o):
		return refuse("admit an operator", "set up authorization with --config, with permissions for any no_auth_user")
	case !broker.IsLoopback(o.Host) && (o.NoAuthUser != "" || !namesUsers(o) && !o.TLSVerify):
		return refuse("listen on "+o.Host, addUsers)
	case !namesUsers(o) && findOpenClientPort(o) != "":
		return refuse("open its "+findOpenClientPort(o)+" port", addUsers)
	default:
		return nil
	}
}

// findOpenClientPort names a further port for clients that the check of local users must not decide on. A web page
// reaches a websocket as the user of the browser, and that check would replace any credentials in the port's own block.
func findOpenClientPort(o *server.Options) string {
	switch leaf := o.LeafNode; {
	case o.Websocket.Port != 0:
		return "websocket"
	case o.MQTT.Port != 0:
		return "mqtt"
	case leaf.Port != 0 && leaf.Username == "" && leaf.Nkey == "" && len(leaf.Users) == 0:
		return "leafnodes"
	default:
		return ""
	}
}

// admitsAnyone reports whether a configuration has users, and yet lets a connection without credentials do anything.
// The server does so by itself if all users are those of the system account.
func admitsAnyone(o *server.Options) bool {
	ordinary := func(account *server.Account) bool {
		return account == nil || account.Name != o.SystemAccount && account.Name != server.DEFAULT_SYSTEM_ACCOUNT
	}
	hasOrdinary := o.Authorization != "" || o.Username != "" || len(o.TrustedOperators) > 0
	anonymous := func(name string, permissions *server.Permissions) bool {
		return permissions == nil && name != "" && slices.Contains([]string{o.NoAuthUser, o.Websocket.NoAuthUser, o.MQTT.NoAuthUser}, name)
	}
	for _, user := range o.Users {
		if anonymous(user.Username, user.Permissions) {
			return true
		}
		hasOrdinary = hasOrdinary || ordinary(user.Account)
	}
	for _, user := range o.Nkeys {
		if anonymous(user.Nkey, user.Permissions) {
			return true
		}
		hasOrdinary = hasOrdinary || ordinary(user.Account)
	}
	return namesUsers(o) && !hasOrdinary
}

func namesUsers(o *server.Options) bool {
	return o.Authorization != "" || o.Username != "" || len(o.Users) > 0 || len(o.Nkeys) > 0 || len(o.TrustedOperators) > 0
}
