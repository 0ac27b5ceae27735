package natsdoor

import (
	"github.com/jetinfer/jetinfer/shared/call"
	"github.com/jetinfer/jetinfer/shared/codec"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/wire"
)

// decoded is a NATS caller's request, ready for a queue.
type decoded struct {
	version *spec.Version
	// asked is the version that the caller named, or 0.
	asked   int
	body    codec.Call
	request infer.Request
}

func (d *Door) infer(x *exchange, model string) error {
	in, err := x.decode(model)
	if err != nil {
		return err
	}
	outputs, err := d.node.Caller.Do(d.ctx, in.version, in.request)
	if err != nil {
		return err
	}
	answer, err := codec.AppendAnswer(nil, in.body, model, in.version.Number, outputs)
	if err != nil {
		return err
	}
	return x.reply(answer)
}

func (x *exchange) decode(model string) (in decoded, err error) {
	var options call.Options
	if in.asked, err = call.ParseVersion(x.header(wire.HeaderVersion)); err != nil {
		return in, err
	}
	if in.version, err = x.door.node.Catalog.Resolve(x.door.ctx, model, in.asked); err != nil {
		return in, err
	}
	if options.Timeout, err = call.ParseDuration(wire.HeaderTimeout, x.header(wire.HeaderTimeout)); err != nil {
		return in, err
	}
	if options.Parameters, err = infer.ParseParameters([]byte(x.header(wire.HeaderParameters))); err != nil {
		return in, err
	}
	body, err := x.body()
	if err != nil {
		return in, err
	}
	if in.body, err = codec.Decode(in.version, x.header(wire.HeaderContentType), body); err != nil {
		return in, err
	}
	in.request, err = options.Request(in.body)
	return in, err
}
