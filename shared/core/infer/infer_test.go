package infer_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func TestStatusOfCodes(t *testing.T) {
	for code, status := range map[infer.Code]int{
		infer.InvalidInput: 400, infer.Forbidden: 403, infer.NotFound: 404, infer.TooLarge: 413, infer.ModelFailed: 500,
		infer.QueueFull: 503, infer.Unavailable: 503, infer.DeadlineExceeded: 504, "from_a_later_release": 500,
	} {
		require.Equal(t, status, code.Status(), code)
		require.Equal(t, status == 400 || status == 413, code.BadRequest(), code)
	}
}

func TestWrappedErrorsKeepTheirCodeAndWholeMessage(t *testing.T) {
	for cause, code := range map[error]infer.Code{
		infer.Errorf(infer.QueueFull, "full"): infer.QueueFull,
		context.DeadlineExceeded:              infer.DeadlineExceeded,
		context.Canceled:                      infer.Cancelled,
		errors.New("plain"):                   infer.Internal,
	} {
		wrapped := fmt.Errorf("step: %w", cause)
		require.Equal(t, &infer.Error{Code: code, Message: wrapped.Error()}, infer.AsError(wrapped))
		require.Equal(t, code == infer.QueueFull, infer.HasCode(wrapped, code))
	}
	require.Equal(t, infer.ModelFailed, infer.Classify(errors.New("plain"), infer.ModelFailed).Code)
}

func TestShortenedKeepsBothEnds(t *testing.T) {
	short := infer.Errorf(infer.ModelFailed, "short")
	require.Equal(t, short, short.Shortened())
	long := infer.Errorf(infer.ModelFailed, "first%slast", strings.Repeat("€é", 1<<16)).Shortened()
	require.Regexp(t, `^first.* \.\.\. .*last$`, long.Message)
	require.Less(t, len(long.Message), 5<<10)
	require.True(t, utf8.ValidString(long.Message))
	require.Equal(t, infer.ModelFailed, long.Code)
}

func TestExpired(t *testing.T) {
	now := time.Now()
	require.False(t, (&infer.Request{}).Expired(now))
	require.False(t, (&infer.Request{Deadline: now.Add(1)}).Expired(now))
	require.True(t, (&infer.Request{Deadline: now}).Expired(now))
}

func TestEqualParametersCompareEqual(t *testing.T) {
	for text, want := range map[string]infer.Parameters{
		``: "", ` { } `: "",
		`{"b": {"z": 1, "y": 2}, "a": 9007199254740993}`: `{"a":9007199254740993,"b":{"y":2,"z":1}}`,
	} {
		got, err := infer.ParseParameters([]byte(text))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestBadParameters(t *testing.T) {
	for _, text := range []string{`[]`, `null`, `1`, `{`, `{} {}`} {
		_, err := infer.ParseParameters([]byte(text))
		require.True(t, infer.HasCode(err, infer.InvalidInput), text)
	}
	_, err := infer.NewParameters(map[string]any{"a": strings.Repeat("a", infer.MaxParametersSize)})
	require.True(t, infer.HasCode(err, infer.TooLarge))
}

func TestOverlayReplacesWholeKeys(t *testing.T) {
	for _, c := range [][3]infer.Parameters{
		{"", "", ""}, {`{"a":1}`, "", `{"a":1}`}, {"", `{"a":1}`, `{"a":1}`},
		{`{"a":{"x":1},"c":3}`, `{"a":{"y":2},"b":2}`, `{"a":{"y":2},"b":2,"c":3}`},
	} {
		got, err := c[0].Overlay(c[1])
		require.NoError(t, err)
		require.Equal(t, c[2], got)
	}
}

func TestParametersAreAnObjectInJSON(t *testing.T) {
	list := []infer.Parameters{"", `{"a":1}`}
	text, err := json.Marshal(list)
	require.NoError(t, err)
	require.Equal(t, `[{},{"a":1}]`, string(text))
	var decoded []infer.Parameters
	require.NoError(t, json.Unmarshal(text, &decoded))
	require.Equal(t, list, decoded)
}
