package infer_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func TestForClient(t *testing.T) {
	refused := errors.New("dial tcp 10.1.2.3:4222: connection refused")
	raised := infer.Errorf(infer.ModelFailed, "m failed%s", infer.Details("OSError: /srv/secret"))
	for err, want := range map[*infer.Error]string{
		raised: "m failed",
		infer.AsError(fmt.Errorf("step %q: %w", "a", raised)):      `step "a": m failed`,
		infer.Classify(refused, infer.Unavailable):                 "an exchange with the broker failed",
		infer.Errorf(infer.ModelCrashed, "m crashed:\nits output"): "m crashed:",
		infer.Errorf(infer.InvalidInput, "x is NaN\nimpute it"):    "x is NaN\nimpute it",
	} {
		require.Equal(t, &infer.Error{Code: err.Code, Message: want}, err.ForClient())
	}
}

func TestScreenLogsAnInternalError(t *testing.T) {
	var logged bytes.Buffer
	shown := infer.Screen(errors.New("open /srv/secret: denied"), slog.New(slog.NewTextHandler(&logged, nil)))
	require.Equal(t, infer.Internal, shown.Code)
	require.NotContains(t, shown.Message, "secret")
	require.Contains(t, logged.String(), "/srv/secret")
}

func TestShorteningKeepsDetailsFromClients(t *testing.T) {
	for public := range 5000 {
		for _, private := range []int{2030, 2045, 5000} {
			err := infer.Errorf(infer.ModelFailed, "%s%s", strings.Repeat("p", public), infer.Details(strings.Repeat("#", private)))
			require.NotContains(t, err.Shortened().Shortened().ForClient().Message, "#", public)
		}
	}
}
