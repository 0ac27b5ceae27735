package client

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const oneEvent = `data: {"model":"m","version":1,"outputs":{"n":1}}` + "\n\n"

func TestOnlyTheEndEventEndsAStreamCleanly(t *testing.T) {
	for rest, want := range map[string]string{
		"event: end\ndata: {}\n\n": "",
		"":                         "the stream broke off",
		`data: {"outputs":`:        "the stream broke off",
		"event: error\ndata: " + `{"error":"no ink","code":"model_failed"}` + "\n\n": "jetinfer: model_failed: no ink",
	} {
		responses := 0
		err := readEvents(strings.NewReader(oneEvent+rest), func(*Result) bool {
			responses++
			return true
		})
		require.Equal(t, 1, responses)
		if want == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, want)
		}
	}
}

func FuzzEvents(f *testing.F) {
	f.Add(oneEvent + "event: end\ndata: {}\n\n")
	f.Fuzz(func(t *testing.T, body string) {
		err := readEvents(strings.NewReader(body), func(*Result) bool { return true })
		require.True(t, err != nil || strings.Contains(body, "end"))
	})
}
