package httpapi

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/control/auth"
)

func TestWhichRoutesAreOpenAndWhichAreAnOperators(t *testing.T) {
	byRole := map[auth.Role][]string{}
	for _, route := range (&api{}).routes(nil) {
		byRole[route.role] = append(byRole[route.role], route.name)
	}
	require.Len(t, byRole, 3)
	require.ElementsMatch(t, byRole[auth.Anyone], []string{"GET /v2/health/live", "GET /v2/health/ready", "GET /openapi.json", "GET /", "GET /assets/*"})
	require.ElementsMatch(t, byRole[auth.Operator], []string{
		"GET /metrics", "GET /api/queues", "GET /api/replicas", "GET /api/gpus", "GET /api/history", "GET /api/models/{name}/shadow", "GET /v2/models/stats", "GET /v2/models/{name}/stats",
		"POST /v2/repository/models/{name}/load", "POST /v2/repository/models/{name}/unload",
	})
}
