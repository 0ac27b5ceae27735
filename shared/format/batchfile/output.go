package batchfile

import (
	"bytes"
	"cmp"
	"encoding/json"
)

// Result is one line of an output file or an error file. It has a Response, or else an Error.
type Result struct {
	ID       string          `json:"id"`
	CustomID json.RawMessage `json:"custom_id"`
	Response *Response       `json:"response"`
	Error    *Problem        `json:"error"`
}

// Response is what a live call would have been answered.
type Response struct {
	StatusCode int    `json:"status_code"`
	RequestID  string `json:"request_id"`
	// Body is JSON as a json.RawMessage, or a value to encode.
	Body any `json:"body"`
}

// Line is the result on one line, however its body was laid out.
func (r Result) Line() ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(r)
	return line.Bytes(), err
}

// Usage counts tokens. Cached is a part of Input, and Reasoning of Output.
type Usage struct{ Input, Cached, Output, Reasoning int64 }

// UsageOf reads an answer of any of OpenAI's routes. What is missing, or is no count, is 0.
func UsageOf(answer []byte) Usage {
	type details struct {
		Cached    uint32 `json:"cached_tokens"`
		Reasoning uint32 `json:"reasoning_tokens"`
	}
	var read struct {
		Usage struct {
			Prompt            uint32  `json:"prompt_tokens"`
			Input             uint32  `json:"input_tokens"`
			Completion        uint32  `json:"completion_tokens"`
			Output            uint32  `json:"output_tokens"`
			PromptDetails     details `json:"prompt_tokens_details"`
			InputDetails      details `json:"input_tokens_details"`
			CompletionDetails details `json:"completion_tokens_details"`
			OutputDetails     details `json:"output_tokens_details"`
		} `json:"usage"`
	}
	_ = json.Unmarshal(answer, &read) // It goes on past a value of the wrong type.
	u := read.Usage
	return Usage{
		Input:     int64(cmp.Or(u.Prompt, u.Input)),
		Cached:    int64(cmp.Or(u.PromptDetails.Cached, u.InputDetails.Cached)),
		Output:    int64(cmp.Or(u.Completion, u.Output)),
		Reasoning: int64(cmp.Or(u.CompletionDetails.Reasoning, u.OutputDetails.Reasoning)),
	}
}
