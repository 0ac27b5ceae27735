package natsapi

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVerdictsAgreeWheneverTheServerShuts(t *testing.T) {
	for _, first := range []int{byRequest, byQuestion} {
		v := newVerdicts()
		require.True(t, v.decide("before", first, true))
		require.True(t, v.decide("before", -first, true))
		require.True(t, v.decide("across", first, true))
		require.True(t, v.decide("across", first, true), "two requests may look the same")
		v.expire()
		settled := v.close()

		require.False(t, v.decide("after", first, true))
		require.False(t, v.decide("after", -first, true))
		require.True(t, v.decide("across", -first, true))
		select {
		case <-settled:
			require.Fail(t, "settled with a verdict still pending")
		default:
		}
		require.True(t, v.decide("across", -first, true))
		<-settled
		require.False(t, v.decide("across", -first, true))
	}
}

func TestADeclinedRequestIsNotAdmittedLater(t *testing.T) {
	v := newVerdicts()
	require.False(t, v.decide("late", byQuestion, false))
	require.False(t, v.decide("late", byRequest, true))
	require.True(t, v.decide("early", byRequest, true))
	require.True(t, v.decide("early", byQuestion, false))
	<-v.close()
}
