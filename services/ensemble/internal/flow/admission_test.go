package flow

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func guessing(bytes int64) func() int64 { return func() int64 { return bytes } }

func TestAdmissionBoundsRequests(t *testing.T) {
	a := newAdmission(spec.Admit{MaxRequests: 2}, guessing(0), nil)
	first := a.admit(1)
	require.Equal(t, 1, a.room())
	a.admit(1)
	require.Zero(t, a.room())
	first.leave()
	require.Equal(t, 1, a.room())
	require.Equal(t, maxPull, newAdmission(spec.Admit{}, guessing(0), nil).room())
}

func TestAdmissionChargesWhatRequestsGrowTo(t *testing.T) {
	a := newAdmission(spec.Admit{MaxBytes: 1000}, guessing(100), nil)
	require.Equal(t, 10, a.room())
	grown := a.admit(10)
	require.Equal(t, 9, a.room())
	grown.charge(240)
	grown.charge(-240)
	require.Equal(t, 3, a.room())
	grown.leave()
	require.Equal(t, 4, a.room())
	require.Zero(t, a.bytes)
}

func TestAdmissionRunsAnOversizedRequestAloneAndForgetsIt(t *testing.T) {
	a := newAdmission(spec.Admit{MaxBytes: 1000}, guessing(0), nil)
	large := a.admit(5000)
	require.Zero(t, a.room())
	large.leave()
	require.Equal(t, 1, a.room())
	for range 100 {
		a.admit(100).leave()
	}
	require.GreaterOrEqual(t, a.room(), 8)
}

func TestEnsemblesShareABound(t *testing.T) {
	var shared Memory
	a, b := newAdmission(spec.Admit{}, guessing(100), &shared), newAdmission(spec.Admit{}, guessing(100), &shared)
	large := a.admit(maxSharedBytes)
	require.Equal(t, 1, b.room(), "it may be a step of the other")
	b.admit(100)
	require.Zero(t, b.room())
	require.Equal(t, maxPull, newAdmission(spec.Admit{MaxBytes: 1 << 20}, guessing(100), &shared).room())
	large.leave()
	require.Equal(t, maxPull, b.room())
}
