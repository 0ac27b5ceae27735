package natsdoor

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestClaimsAgreeWheneverTheDoorShuts(t *testing.T) {
	for _, first := range []int{byRequest, byQuestion} {
		c := newClaims()
		require.True(t, c.claim("before", first))
		require.True(t, c.claim("before", -first))
		require.True(t, c.claim("across", first))
		require.True(t, c.claim("across", first), "two requests may look the same")
		c.expire()
		settled := c.close()

		require.False(t, c.claim("after", first))
		require.False(t, c.claim("after", -first))
		require.True(t, c.claim("across", -first))
		select {
		case <-settled:
			require.Fail(t, "settled with a claim still open")
		default:
		}
		require.True(t, c.claim("across", -first))
		<-settled
		require.False(t, c.claim("across", -first))
	}
}
