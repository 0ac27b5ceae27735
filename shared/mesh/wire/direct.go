package wire

import (
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/shm"
)

// These are the messages of the direct lane between processes, which package direct explains. A request is an Envelope,
// its answer a Frame, and its pacing or withdrawal a Signal. A process that does not know the lane answers no RoomQuery and sends
// none, and so meets the others in the queue.

// RoomInterval is how often a caller asks for room while it uses a version. The answers are the replicas' signs of life.
const RoomInterval = 500 * time.Millisecond

// A bundle is one message with several small direct requests, or with several answers. It spares a busy mesh
// most of the cost of each message. Callers put no bundles in a queue, whose bound and lag count messages.
const (
	// MaxBundlePart is the most that a request or answer in a bundle takes, and MaxBundleSize the most of a whole message.
	MaxBundlePart = 16 << 10
	MaxBundleSize = 256 << 10
)

// Room is a replica's word on how loaded it is.
type Room struct {
	// Free is how many more requests it would accept, and Held how many it has.
	Free int `json:"free"`
	Held int `json:"held"`
}

// RoomQuery asks every replica of a model for a Grant, or on a TurnSubject one of them.
type RoomQuery struct {
	// Inbox is the token of the caller's GrantSubject, and Process the ID of its process.
	Inbox   string `json:"inbox"`
	Process string `json:"process"`
	Version int    `json:"version"`
	// Replicas is how many the caller knows of. They share the queue's backlog.
	Replicas int `json:"replicas"`
	// Audit, unless 0, asks which of the caller's requests the replica has. It is a time by the caller's clock.
	Audit time.Duration `json:"audit,omitempty"`
	// Seeker is the ID of the request that waits for the answer, on a TurnSubject.
	Seeker string `json:"seeker,omitempty"`
	// Memory is the caller's shared memory, and Reads has the IDs of the replicas' that it has opened.
	Memory shm.Address `json:"memory,omitzero"`
	Reads  []string    `json:"reads,omitempty"`
}

// Grant is a replica's answer to a RoomQuery, or its last word.
type Grant struct {
	// Replica is the token of its DirectSubject.
	Replica string `json:"replica"`
	Model   string `json:"model"`
	Version int    `json:"version"`
	Room    Room   `json:"room"`
	// Audit repeats the query's, and Requests has the IDs that this asked for.
	Audit    time.Duration `json:"audit,omitempty"`
	Requests []string      `json:"requests,omitempty"`
	// Seeker repeats the query's. Only such a query is answered by a replica in the caller's own process, which sets Near.
	Seeker string `json:"seeker,omitempty"`
	Near   bool   `json:"near,omitempty"`
	// Memory is the replica's shared memory, and Reads means that it has opened the caller's. Only to one that
	// reads it may a handle of that memory be sent, which then stands in the Stored of a request or a frame.
	Memory shm.Address `json:"memory,omitzero"`
	Reads  bool        `json:"reads,omitempty"`
	// Gone means that the replica has stopped, and answers nothing more for any version.
	Gone bool `json:"gone,omitempty"`
}

// RoomSubject takes a RoomQuery to every replica of a model.
func RoomSubject(model string) string { return internalPrefix + "room." + Escape(model) }

// TurnSubject takes a RoomQuery to one of the replicas that have run the turn of a conversation with the given key.
func TurnSubject(model, key string) string {
	return internalPrefix + "turn." + Escape(model) + "." + key
}

// TurnGroup is the queue group of those replicas.
const TurnGroup = "replicas"

// GrantSubject is where the caller with the given token takes grants. They keep their order with its frames.
func GrantSubject(inbox string) string { return InboxPrefix(inbox) + "_grants" }

// DirectPrefix starts every subject on which one replica of one model listens.
func DirectPrefix(replica string) string { return internalPrefix + "direct." + replica + "." }

// DirectSubject is where a replica takes requests for a version.
func DirectSubject(replica string, version int) string {
	return DirectPrefix(replica) + strconv.Itoa(version)
}

// DirectSignalSubject is where a replica hears how far a caller has read, or that it has left. That cannot overtake the request.
func DirectSignalSubject(replica string) string { return DirectPrefix(replica) + "withdraw" }

// DecodeRoomQuery reads a query whose inbox is safe to publish to.
func DecodeRoomQuery(body []byte) (query RoomQuery, err error) {
	if err := json.Unmarshal(body, &query); err != nil {
		return RoomQuery{}, err
	}
	return query, checkToken(query.Inbox)
}

// DecodeGrant reads a grant whose replica is safe to publish to.
func DecodeGrant(body []byte) (grant Grant, err error) {
	if err := json.Unmarshal(body, &grant); err != nil {
		return Grant{}, err
	}
	return grant, checkToken(grant.Replica)
}

func checkToken(token string) error {
	if token == "" || len(token) > MaxNameLength || !isToken(token) {
		return errors.New("the sender's name is not one subject token")
	}
	return nil
}
