package natsdoor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/call"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/wire"
)

// headerRoom is left for a reply's headers.
const headerRoom = 1 << 10

// exchange is one request and its reply.
type exchange struct {
	door     *Door
	msg      *nats.Msg
	reserved int64
}

func (x *exchange) reserve(bytes int64) error {
	err := x.door.node.Budget.Take(bytes)
	if err == nil {
		x.reserved += bytes
	}
	return err
}

func (x *exchange) reserveMessage() error {
	return x.reserve(call.RequestOverhead + int64(len(x.msg.Data)))
}

func (x *exchange) release() { x.door.node.Budget.Return(x.reserved) }

func (x *exchange) header(name string) string { return wire.Header(x.msg.Header, name) }

// body is the message's own, or the object that it names.
func (x *exchange) body() ([]byte, error) {
	budget := x.door.node.Budget
	name := x.header(wire.HeaderObject)
	if name == "" {
		return x.msg.Data, budget.CheckSize(int64(len(x.msg.Data)))
	}
	if len(name) > wire.MaxNameLength {
		return nil, infer.Errorf(infer.InvalidInput, "the name in %s has %d bytes; the limit is %d", wire.HeaderObject, len(name), wire.MaxNameLength)
	}
	objects, err := x.door.objects.Objects(x.door.ctx)
	if err != nil {
		return nil, err
	}
	object, err := objects.Get(x.door.ctx, name)
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return nil, infer.Errorf(infer.InvalidInput, "bucket %s has no object %.200q", wire.PayloadsBucket, name)
	}
	if err != nil {
		return nil, fmt.Errorf("reading object %.200q: %w", name, err)
	}
	defer object.Close()
	info, err := object.Info()
	if err != nil {
		return nil, err
	}
	size := int64(min(info.Size, 1<<62))
	if err := budget.CheckSize(size); err != nil {
		return nil, err
	}
	if err := x.reserve(size); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(object, size+1))
}

func (x *exchange) reply(body []byte) error { return x.send(&nats.Msg{Data: body}) }

// send addresses a message to the caller. A body above the broker's limit goes through the payload bucket.
func (x *exchange) send(msg *nats.Msg) error {
	conn := x.door.node.Conn.NATS
	if msg.Subject = x.msg.Reply; int64(len(msg.Data))+headerRoom <= conn.MaxPayload() {
		return conn.PublishMsg(msg)
	}
	objects, err := x.door.objects.Objects(x.door.ctx)
	if err != nil {
		return err
	}
	meta := jetstream.ObjectMeta{Name: "reply-" + nuid.Next(), Opts: &jetstream.ObjectMetaOptions{ChunkSize: x.door.objects.ChunkSize()}}
	if _, err := objects.Put(x.door.ctx, meta, bytes.NewReader(msg.Data)); err != nil {
		return fmt.Errorf("storing an answer of %d bytes in bucket %s: %w", len(msg.Data), wire.PayloadsBucket, err)
	}
	msg.Data = nil
	setHeader(msg, wire.HeaderObject, meta.Name)
	return conn.PublishMsg(msg)
}

func setHeader(msg *nats.Msg, name, value string) {
	if msg.Header == nil {
		msg.Header = nats.Header{}
	}
	msg.Header.Set(name, value)
}

func (x *exchange) fail(err error) {
	failure := infer.AsError(err).Shortened()
	body, _ := json.Marshal(failure) // Two strings always encode.
	// The message may quote the caller's text, which must not become a header of its own.
	summary := strconv.QuoteToASCII(fmt.Sprintf("%.300s", failure.Message))
	_ = x.door.node.Conn.NATS.PublishMsg(&nats.Msg{Subject: x.msg.Reply, Data: body, Header: nats.Header{
		wire.HeaderFinal:      {"true"},
		micro.ErrorHeader:     {summary[1 : len(summary)-1]},
		micro.ErrorCodeHeader: {strconv.Itoa(failure.Code.Status())},
	}})
}
