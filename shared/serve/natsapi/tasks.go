package natsapi

import (
	"cmp"
	"encoding/json"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

func (s *Server) submit(x *exchange, model string) error {
	submission, err := x.submission(model)
	if err != nil {
		return err
	}
	submission.Client, submission.Unproven = x.client(), true
	status, err := s.node.Tasks.SeenBy(x.client()).Submit(s.ctx, submission)
	if err != nil {
		return err
	}
	return x.replyJSON(status)
}

func (x *exchange) submission(model string) (task.Submission, error) {
	request, err := x.build(model, true)
	if err != nil {
		return task.Submission{}, err
	}
	delay, err := ingress.ParseDuration(wire.HeaderDelay, x.header(wire.HeaderDelay))
	return request.Submission(x.key(), delay), err
}

func (x *exchange) key() string {
	return cmp.Or(x.header(wire.HeaderKey), x.header(jetstream.MsgIDHeader))
}

// result answers with a task's status, and with its outputs once it has succeeded.
func (s *Server) result(x *exchange, id string) error {
	if err := checkHeaders(x.msg.Header); err != nil {
		return err
	}
	wait, err := ingress.ParseDuration(wire.HeaderWait, x.header(wire.HeaderWait))
	if err != nil {
		return err
	}
	found, err := s.node.Tasks.SeenBy(x.client()).Get(s.ctx, id, wait, s.closing.Done())
	if err != nil {
		return err
	}
	reply := struct {
		task.Status
		Outputs json.RawMessage `json:"outputs,omitempty"`
		Members json.RawMessage `json:"members,omitempty"`
	}{Status: found.Status}
	if found.State == task.Succeeded {
		if err := x.reservation.Borrow(found.ResultSize()); err != nil {
			return err
		}
		answer, err := ingress.TaskAnswer(s.ctx, found, ingress.PlainResult)
		if err != nil {
			return err
		}
		if err := json.Unmarshal(answer.Body, &reply); err != nil { // Its model and version are the status's own.
			return err
		}
	}
	if err := x.replyJSON(reply); err != nil {
		return err
	}
	if found.State == task.Succeeded {
		found.Collected()
	}
	return nil
}

func (x *exchange) replyJSON(value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return x.send(&nats.Msg{Data: body})
}
