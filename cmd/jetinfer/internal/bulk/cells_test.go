package bulk

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// The dashboard has these rules in JavaScript, and its browser test runs the same cases.
func TestNumberCases(t *testing.T) {
	text, err := os.ReadFile("../../../../tests/testdata/numbers.json")
	require.NoError(t, err)
	var cases []struct {
		Datatype       tensor.Datatype
		Table, Refused string
		Want           []string
	}
	require.NoError(t, json.Unmarshal(text, &cases))
	require.NotEmpty(t, cases)
	for _, c := range cases {
		got := firstRequest(t, []tensor.Info{input("x", c.Datatype, -1, -1)}, c.Table, Config{Reading: table.Options{NoHeader: true}})
		if c.Refused == "" {
			require.Equal(t, fmt.Sprintf("x[1, %d]=%v.", len(c.Want), c.Want), got, c.Table)
			continue
		}
		require.Regexp(t, "^(refused|row): ", got, c.Table)
		require.Regexp(t, regexp.QuoteMeta(strconv.Quote(c.Refused))+"|(found|not) "+regexp.QuoteMeta(c.Refused), got, c.Table)
	}
}
