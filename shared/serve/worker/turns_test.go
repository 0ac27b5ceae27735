package worker_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/serve/affinity"
	"github.com/jetinfer/jetinfer/shared/serve/direct"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// sendTurn sends the turn that has so many answers before it.
func (l *lane) sendTurn(name string, answers int) {
	messages := `[{"role":"user","content":"a"}` + strings.Repeat(`,{"role":"assistant","content":"b"},{"role":"user","content":"a"}`, answers)
	l.sendStream(name, func(r *transport.Request) {
		inputs := r.Inputs
		r.Inputs = []tensor.Tensor{tensor.NewBytes(spec.EngineMessages, tensor.Shape{1}, []string{messages + "]"})}
		r.PreviousTurn = affinity.Mark(l.version, &r.Request)
		r.Inputs = inputs
	})
}

func TestAConversationStaysWithItsReplicaUntilThatIsFull(t *testing.T) {
	bothWays(t, func(_ *testing.T, l *lane) {
		target, h := l.admitting(2)
		l.startIn(l.theirs, patience, target)
		l.sendTurn("first", 0)
		first := h.next("first")[0]
		l.await(func() bool { return room(l.theirs).Free == 1 })

		elsewhere := direct.NewProcess()
		other, h2 := l.admitting(2)
		l.startIn(elsewhere, patience, other)
		for range 3 { // The caller has heard of the idle replica by then.
			_, err := l.grants.NextMsg(patience)
			require.NoError(l.t, err)
		}
		l.sendTurn("second", 1)
		second := h.next("second")[0]
		l.await(func() bool { return room(l.theirs).Free == 0 })

		l.sendTurn("third", 2)
		third := h2.next("third")[0]
		first.echo()
		second.echo()
		l.requireEchoes("first", "second")
		l.await(func() bool { return room(l.theirs).Held == 0 && room(elsewhere).Free == 1 })
		l.sendTurn("fourth", 3)
		h2.run("fourth")
		third.echo()
		l.requireEchoes("third", "fourth")
	}, generator)
}

func TestATurnThatNoReplicaRemembersRunsAnywhere(t *testing.T) {
	bothWays(t, func(_ *testing.T, l *lane) {
		l.sendTurn("unknown", 3)
		target, h := l.admitting(2)
		l.startIn(l.theirs, patience, target)
		h.run("unknown")
		l.requireEchoes("unknown")
	}, generator)
}
