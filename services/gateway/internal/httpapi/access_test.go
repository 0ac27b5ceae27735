package httpapi

import (
	"net/http"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/require"
)

func TestEveryRouteHasARole(t *testing.T) {
	unrouted := routeRoles()
	require.NoError(t, chi.Walk((&api{}).router(http.NotFoundHandler()), func(method, pattern string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		require.Contains(t, unrouted, method+" "+pattern, "add it to routeRoles")
		delete(unrouted, method+" "+pattern)
		return nil
	}))
	require.Empty(t, unrouted)
}
