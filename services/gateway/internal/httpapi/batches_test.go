package httpapi

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/batches"
)

const orderStart = `{"input_file_id": "file-1", "endpoint": "/v1/embeddings"`

func TestABadOrderNamesItsFault(t *testing.T) {
	for body, want := range map[string]string{
		``:   "the body must be a JSON object",
		`{}`: `"input_file_id" is missing`,
		`{"input_file_id": "f", "endpoint": "/v1/moderations"}`:                      "give one of /v1/chat/completions",
		orderStart + `, "completion_window": "24"}`:                                  `"completion_window" is "24"`,
		orderStart + `, "completion_window": "8d"}`:                                  "from 1s to 7d",
		orderStart + `, "metadata": {"n": 1}}`:                                       `"metadata" cannot have a JSON number`,
		orderStart + `, "output_expires_after": {"seconds": 5}}`:                     "from 3600 to 2592000",
		orderStart + `, "output_expires_after": {"anchor": "now", "seconds": 3600}}`: `give "created_at"`,
	} {
		_, err := decodeOrder([]byte(body), time.Now())
		require.ErrorContains(t, err, want, body)
	}
}

func FuzzDecodeOrder(f *testing.F) {
	f.Add([]byte(orderStart + `, "completion_window": "90m", "metadata": {"a": "b"}, "output_expires_after": {"anchor": "created_at", "seconds": 3600}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		now := time.Now()
		order, err := decodeOrder(body, now)
		if err != nil {
			require.True(t, infer.HasCode(err, infer.InvalidInput), err)
			return
		}
		require.WithinRange(t, order.ExpiresAt, now.Add(shortestWindow), now.Add(longestWindow))
		require.True(t, order.OutputLife >= batches.ShortestLife && order.OutputLife <= batches.LongestLife)
	})
}
