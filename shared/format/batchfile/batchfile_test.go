package batchfile_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/jetinfer/jetinfer/shared/format/batchfile"
)

const endpoint = "/v1/embeddings"

func line(id string) string {
	return `{"custom_id": "` + id + `", "method": "POST", "url": "/v1/embeddings", "body": {"model": "m", "input": "é"}}`
}

func knownModels(name string) (string, error) {
	if name == "m" || name == "other" {
		return "", nil
	}
	return "there is no such model", nil
}

func check(t testing.TB, file string) batchfile.Summary {
	t.Helper()
	found, err := batchfile.Check(strings.NewReader(file), endpoint, knownModels)
	require.NoError(t, err)
	return found
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	a, b := line("a"), line("b")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + "\r\n" + b + "\r\n")
	require.NoError(t, err)
	for name, file := range map[string]string{
		"LF": a + "\n" + b + "\n", "no last LF": a + "\n" + b, "CRLF": a + "\r\n" + b + "\r\n", "CR": a + "\r" + b + "\r",
		"blank lines": "\n" + a + "\n \t\r\n\n" + b + "\n\n", "joined marks": "\uFEFF" + a + "\n\uFEFF" + b, "UTF-16": wide,
	} {
		require.Equal(t, batchfile.Summary{Requests: 2, Model: "m"}, check(t, file), name)
		var read []string
		for lines := batchfile.NewScanner(iotest.OneByteReader(strings.NewReader(file))); lines.Scan(); {
			request, err := lines.Request()
			require.NoError(t, err, name)
			read = append(read, string(request.CustomID)+string(request.Body))
		}
		require.Equal(t, []string{`"a"{"model": "m", "input": "é"}`, `"b"{"model": "m", "input": "é"}`}, read, name)
	}
}

func TestAFaultIsReportedWithItsLine(t *testing.T) {
	changed := func(old, with string) string { return strings.Replace(line("b"), old, with, 1) }
	for bad, want := range map[string]string{
		line("b")[:40]:                         "invalid_json_line: line 3: it is not one JSON object",
		line("b") + line("d"):                  "invalid_json_line: line 3: it is not one JSON object",
		"[" + line("b") + "]":                  "invalid_json_line: line 3: it is not a JSON object",
		changed("é", "\xe9"):                   "invalid_json_line: line 3: it is not UTF-8",
		line(`\u0061`):                         `duplicate_custom_id: line 3: "custom_id" "a" is also on line 1`,
		changed(`"b"`, "7"):                    "invalid_custom_id: line 3",
		line(strings.Repeat("b", 513)):         "invalid_custom_id: line 3",
		changed("POST", "GET"):                 `invalid_method: line 3: "method" is "GET"`,
		changed("embeddings", "completions"):   `invalid_url: line 3: "url" is "/v1/completions"`,
		`{"custom_id": "b", "body": null}`:     `missing_required_parameter: line 3: "body" must be`,
		changed(`"model"`, `"engine"`):         `missing_required_parameter: line 3: "body" must name`,
		changed(`"m"`, `"unknown"`):            "model_not_found: line 3: there is no such model",
		changed(`"m"`, `"other"`):              "mismatched_model: line 3",
		line(strings.Repeat("b", 16<<20+1000)): "line_too_long: line 3",
	} {
		problems := check(t, line("a")+"\r\n\r\n"+bad+"\r\n"+line("c")).Problems
		require.Len(t, problems, 1, want)
		require.Equal(t, 3, problems[0].Line, want)
		require.Contains(t, problems[0].Code+": "+problems[0].Message, want)
	}
	require.Equal(t, "empty_file", check(t, "\uFEFF\r\n").Problems[0].Code)
	require.Len(t, check(t, strings.Repeat("x\n", 1000)).Problems, batchfile.MaxProblems)
}

func TestTheRequestsOfAFileAreBounded(t *testing.T) {
	var file strings.Builder
	for i := range batchfile.MaxRequests + 1 {
		fmt.Fprintf(&file, `{"custom_id":"%d","body":{"model":"m"}}`+"\n", i)
	}
	problems := check(t, file.String()).Problems
	require.Len(t, problems, 1)
	require.Equal(t, "too_many_requests", problems[0].Code)
	require.Equal(t, batchfile.MaxRequests+1, problems[0].Line)
}

func TestAFailedReadIsNoFaultOfTheFile(t *testing.T) {
	lost := errors.New("lost")
	cut := func() io.Reader {
		return io.MultiReader(strings.NewReader(line("a")+"\n"+line("b")[:20]), iotest.ErrReader(lost))
	}
	_, err := batchfile.Check(cut(), endpoint, knownModels)
	require.ErrorIs(t, err, lost)
	for lines := batchfile.NewScanner(cut()); lines.Scan(); {
		_, err := lines.Request()
		require.NoError(t, err, "half a line is not passed on")
	}
}

func TestAResultIsOneLine(t *testing.T) {
	response := &batchfile.Response{StatusCode: 200, RequestID: "r", Body: json.RawMessage("{\n \"text\": \"<b>\"\n}")}
	text, err := batchfile.Result{ID: "i", CustomID: json.RawMessage(`"\ud800"`), Response: response}.Line()
	require.NoError(t, err)
	require.Equal(t, `{"id":"i","custom_id":"\ud800","response":{"status_code":200,"request_id":"r","body":{"text":"<b>"}},"error":null}`+"\n", string(text))
}

func TestUsageIsReadInBothSpellings(t *testing.T) {
	want := batchfile.Usage{Input: 9, Cached: 4, Output: 5, Reasoning: 2}
	require.Equal(t, want, batchfile.UsageOf([]byte(`{"usage": {"prompt_tokens": 9, "completion_tokens": 5,
		"prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens_details": {"reasoning_tokens": 2}}}`)))
	require.Equal(t, want, batchfile.UsageOf([]byte(`{"usage": {"input_tokens": 9, "output_tokens": 5,
		"input_tokens_details": {"cached_tokens": 4}, "output_tokens_details": {"reasoning_tokens": 2}}}`)))
	require.Equal(t, batchfile.Usage{Output: 5}, batchfile.UsageOf([]byte(`{"usage": {"prompt_tokens": -1, "completion_tokens": 5}}`)))
}

// A file that passes must give just the requests that were counted, each of which can be answered on one line.
func FuzzCheck(f *testing.F) {
	f.Add([]byte(line("a") + "\r\n\n" + line("b") + "\r"))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, file []byte) {
		found := check(t, string(file))
		if len(found.Problems) > 0 {
			return
		}
		for lines := batchfile.NewScanner(bytes.NewReader(file)); lines.Scan(); found.Requests-- {
			request, err := lines.Request()
			require.NoError(t, err)
			text, err := batchfile.Result{CustomID: request.CustomID}.Line()
			require.NoError(t, err)
			require.Equal(t, len(text)-1, bytes.IndexByte(text, '\n'))
		}
		require.Zero(t, found.Requests)
	})
}
