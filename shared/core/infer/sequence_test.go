package infer_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func TestRequestSequence(t *testing.T) {
	longest := strings.Repeat("a", 256)
	for parameters, want := range map[string]infer.Sequence{
		`{"sequence_id": 7}`:                                                  {ID: "7"},
		`{"sequence_id": "7", "sequence_start": true}`:                        {ID: "7", Start: true},
		`{"sequence_id": "0", "sequence_start": false, "sequence_end": true}`: {ID: "0", End: true},
		`{"sequence_id": 18446744073709551615, "sequence_end": null}`:         {ID: "18446744073709551615"},
		`{"sequence_id": "` + longest + `"}`:                                  {ID: longest},
	} {
		got, err := (&infer.Request{Parameters: infer.Parameters(parameters)}).Sequence()
		require.NoError(t, err, parameters)
		require.Equal(t, want, got)
	}
	for parameters, cause := range map[string]string{
		``:                                             "sequence_id",
		`{"sequence_start": true}`:                     "sequence_id",
		`{"sequence_id": 0}`:                           "other than 0",
		`{"sequence_id": ""}`:                          "sequence_id",
		`{"sequence_id": true}`:                        "sequence_id",
		`{"sequence_id": "a` + longest + `"}`:          "256 bytes",
		`{"sequence_id": 7, "sequence_end": 1}`:        "sequence_end must be true or false",
		`{"sequence_id": 7, "sequence_start": "true"}`: "sequence_start must be true or false",
	} {
		_, err := (&infer.Request{Parameters: infer.Parameters(parameters)}).Sequence()
		require.True(t, infer.HasCode(err, infer.InvalidInput), parameters)
		require.ErrorContains(t, err, cause)
	}
}
