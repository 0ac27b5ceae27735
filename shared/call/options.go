package call

import (
	"strconv"
	"time"

	"github.com/jetinfer/jetinfer/shared/codec"
	"github.com/jetinfer/jetinfer/shared/infer"
)

// Options are what a caller says beside the body, in a query or in headers.
type Options struct {
	Parameters infer.Parameters
	// Timeout is zero when none was given.
	Timeout time.Duration
}

// Request joins a decoded body with the options, which win over it.
func (o Options) Request(body codec.Call) (infer.Request, error) {
	parameters, err := body.Parameters.Overlay(o.Parameters)
	request := infer.Request{Inputs: body.Inputs, Outputs: body.Outputs, Parameters: parameters}
	if o.Timeout > 0 {
		request.Deadline = time.Now().Add(o.Timeout)
	} else if body.Timeout > 0 {
		request.Deadline = time.Now().Add(body.Timeout)
	}
	return request, err
}

// ParseVersion reads a version number. Empty text gives 0, which means the default.
func ParseVersion(text string) (int, error) {
	if text == "" {
		return 0, nil
	}
	number, err := strconv.Atoi(text)
	if err != nil || number < 1 {
		return 0, infer.Errorf(infer.InvalidInput, "version %.40q is not a whole number from 1 up", text)
	}
	return number, nil
}

// ParseDuration reads the named option, such as "30s". Empty text gives 0.
func ParseDuration(name, text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return 0, infer.Errorf(infer.InvalidInput, "%s is %.40q; give a duration with its unit, such as 500ms, 30s or 2h", name, text)
	}
	return duration, nil
}
