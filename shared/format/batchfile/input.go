// Package batchfile reads and writes the JSON Lines files of OpenAI's batches, a line at a time.
package batchfile

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

const (
	// MaxRequests bounds the requests of one file.
	MaxRequests = 50_000
	// MaxLineSize bounds one of them, in bytes.
	MaxLineSize = 16 << 20
	// MaxProblems is how many faults Check reports.
	MaxProblems = 100

	maxCustomID = 512
)

// Problem is a fault of an input file. Its JSON form is public.
type Problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Param   string `json:"param,omitempty"`
	// Line counts from 1, blank lines included. It is 0 for a fault of the whole file.
	Line int `json:"line,omitempty"`
}

func problem(code, param, format string, args ...any) *Problem {
	return &Problem{Code: code, Param: param, Message: fmt.Sprintf(format, args...)}
}

// Scanner gives the lines of an input file that are not blank.
type Scanner struct {
	lines  *bufio.Scanner
	number int
	text   []byte
}

// NewScanner reads UTF-8, or what a byte order mark says. Lines end in LF, CRLF or CR.
func NewScanner(file io.Reader) *Scanner {
	lines := bufio.NewScanner(filling{charset.Encoding{}.Reader(file)})
	lines.Buffer(nil, MaxLineSize+len("\r\n"))
	lines.Split(splitLines)
	return &Scanner{lines: lines}
}

// filling reads until the buffer is full. A bufio.Scanner searches its line anew after each read, so short reads would make a long line slow.
type filling struct{ io.Reader }

func (f filling) Read(into []byte) (filled int, err error) {
	for n := 0; filled < len(into) && err == nil; filled += n {
		n, err = f.Reader.Read(into[filled:])
	}
	return filled, err
}

func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := bytes.IndexByte(data, '\n')
	if end < 0 {
		end = len(data)
	}
	// A CR that is the last byte so far may be half of a CRLF.
	if cr := bytes.IndexByte(data[:end], '\r'); cr >= 0 && cr+1 < end {
		return cr + 1, data[:cr], nil
	}
	if end < len(data) || atEOF && end > 0 {
		return min(end+1, len(data)), data[:end], nil
	}
	return 0, nil, nil
}

// Scan moves to the next line. At the end of the file, or after an error, it reports false.
func (s *Scanner) Scan() bool {
	for s.lines.Scan() && s.lines.Err() == nil { // What was read before an error is no whole line.
		s.number++
		// Files that were joined have a byte order mark at each joint.
		s.text = bytes.Trim(s.lines.Bytes(), " \t\r\uFEFF")
		if len(s.text) > 0 {
			return true
		}
	}
	return false
}

// Err is why Scan stopped, and nil at the end of the file.
func (s *Scanner) Err() error { return s.lines.Err() }

// Request is one line of an input file.
type Request struct {
	// CustomID is a JSON string, spelled as in the file.
	CustomID json.RawMessage `json:"custom_id"`
	Method   json.RawMessage `json:"method"`
	URL      json.RawMessage `json:"url"`
	Body     json.RawMessage `json:"body"`
}

// Request decodes the current line of a file that has passed Check. The result outlasts the next Scan.
func (s *Scanner) Request() (Request, error) {
	var request Request
	err := json.Unmarshal(s.text, &request)
	return request, err
}

// Summary is what Check has found. A file with Problems must not be run.
type Summary struct {
	Requests int
	// Model is the one that the lines name, as they spell it.
	Model    string
	Problems []Problem
}

// Check reads a whole input file, whose requests must be for endpoint and for one model. checkModel gives the reason
// for refusing a name, if there is one. An error is that of file or of checkModel, and says nothing about the content.
func Check(file io.Reader, endpoint string, checkModel func(name string) (refusal string, err error)) (Summary, error) {
	c := checker{endpoint: endpoint, checkModel: checkModel, seen: map[[16]byte]int32{}}
	lines := NewScanner(file)
	for len(c.Problems) < MaxProblems && lines.Scan() {
		c.Requests++
		if c.Requests > MaxRequests {
			c.report(lines.number, problem("too_many_requests", "", "a batch has at most %d requests; split the file", MaxRequests))
			break
		}
		found, err := c.checkLine(lines)
		if err != nil {
			return Summary{}, err
		}
		c.report(lines.number, found)
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		c.report(lines.number+1, problem("line_too_long", "", "it has more than %d bytes", MaxLineSize))
	case err != nil:
		return Summary{}, err
	case c.Requests == 0:
		c.Problems = []Problem{*problem("empty_file", "", "the file has no requests")}
	}
	return c.Summary, nil
}

type checker struct {
	Summary
	endpoint   string
	checkModel func(string) (string, error)
	// seen has the line of each custom_id, by a digest, so that long ids take no more memory.
	seen map[[16]byte]int32
}

func (c *checker) report(line int, found *Problem) {
	if found != nil {
		found.Line, found.Message = line, fmt.Sprintf("line %d: %s", line, found.Message)
		c.Problems = append(c.Problems, *found)
	}
}

func (c *checker) checkLine(lines *Scanner) (*Problem, error) {
	if !charset.Valid(string(lines.text)) {
		return problem("invalid_json_line", "", "it is not UTF-8 text; save the file as UTF-8"), nil
	}
	if lines.text[0] != '{' {
		return problem("invalid_json_line", "", "it is not a JSON object; write one request on each line, with no brackets around them"), nil
	}
	request, err := lines.Request()
	if err != nil {
		return problem("invalid_json_line", "", "it is not one JSON object: %v", err), nil
	}
	if found := c.checkCustomID(text(request.CustomID), lines.number); found != nil {
		return found, nil
	}
	var body struct {
		Model json.RawMessage `json:"model"`
	}
	switch {
	case request.Method != nil && !strings.EqualFold(text(request.Method), "POST"):
		return problem("invalid_method", "method", `"method" is %.40s; give "POST"`, request.Method), nil
	case request.URL != nil && text(request.URL) != c.endpoint:
		return problem("invalid_url", "url", `"url" is %.100s, but the batch's endpoint is %q`, request.URL, c.endpoint), nil
	case !bytes.HasPrefix(request.Body, []byte("{")) || json.Unmarshal(request.Body, &body) != nil:
		return problem("missing_required_parameter", "body", `"body" must be a JSON object, with the request`), nil
	}
	return c.checkName(text(body.Model))
}

func (c *checker) checkCustomID(id string, line int) *Problem {
	if id == "" || len(id) > maxCustomID {
		return problem("invalid_custom_id", "custom_id", `"custom_id" must be a string of 1 to %d bytes`, maxCustomID)
	}
	digest := sha256.Sum256([]byte(id))
	key := [16]byte(digest[:])
	if first, twice := c.seen[key]; twice {
		return problem("duplicate_custom_id", "custom_id", `"custom_id" %.100q is also on line %d`, id, first)
	}
	c.seen[key] = int32(line)
	return nil
}

func (c *checker) checkName(model string) (*Problem, error) {
	if model == "" {
		return problem("missing_required_parameter", "body.model", `"body" must name its "model"`), nil
	}
	if model == c.Model {
		return nil, nil
	}
	refusal, err := c.checkModel(model)
	switch {
	case err != nil:
		return nil, err
	case refusal != "":
		return problem("model_not_found", "body.model", "%s", refusal), nil
	case c.Model != "":
		return problem("mismatched_model", "body.model", "its model is %.100q, but that of earlier lines is %q; make a batch for each model", model, c.Model), nil
	}
	c.Model = model
	return nil, nil
}

// text is the value of a JSON string, and empty for anything else.
func text(value json.RawMessage) (s string) {
	_ = json.Unmarshal(value, &s)
	return s
}
