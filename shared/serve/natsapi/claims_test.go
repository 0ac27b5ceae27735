package natsapi

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestClaimsAgreeWheneverTheServerShuts(t *testing.T) {
	for _, first := range []int{byRequest, byQuestion} {
		c := newClaims()
		require.True(t, c.claim("before", first, true))
		require.True(t, c.claim("before", -first, true))
		require.True(t, c.claim("across", first, true))
		require.True(t, c.claim("across", first, true), "two requests may look the same")
		c.expire()
		settled := c.close()

		require.False(t, c.claim("after", first, true))
		require.False(t, c.claim("after", -first, true))
		require.True(t, c.claim("across", -first, true))
		select {
		case <-settled:
			require.Fail(t, "settled with a claim still open")
		default:
		}
		require.True(t, c.claim("across", -first, true))
		<-settled
		require.False(t, c.claim("across", -first, true))
	}
}

func TestADeclinedRequestIsNotAdmittedLater(t *testing.T) {
	c := newClaims()
	require.False(t, c.claim("late", byQuestion, false))
	require.False(t, c.claim("late", byRequest, true))
	require.True(t, c.claim("early", byRequest, true))
	require.True(t, c.claim("early", byQuestion, false))
	<-c.close()
}
