package ingress

import (
	"cmp"
	"strconv"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
)

// Options are what a caller says beside the body, in a query or in headers.
type Options struct {
	Parameters infer.Parameters
	// Timeout is zero when none was given.
	Timeout time.Duration
	// Timings asks for the time that the request, and each of its steps, took.
	Timings bool
	// TraceParent and TraceState are the caller's W3C trace context as it came. What is malformed is dropped.
	TraceParent, TraceState string
	// Owner is who the API found the caller to be, and empty without keys. Each owner has sequence ids of its own.
	// Owners also take turns at a model that has a backlog.
	Owner string
	// Cache is what ParseCacheControl has made of the caller's header.
	Cache infer.CacheUse
	// AskedPriority is the caller's text: a priority's name, or one of Triton's numbers. Build makes Priority of it and of the caller's key.
	AskedPriority string
	// Priority, unless Normal, stands in for AskedPriority. It is for work whose priority is not the caller's to choose.
	Priority infer.Priority
}

// Request joins a decoded body with the options, which win over it.
func (o Options) Request(body codec.Call) (infer.Request, error) {
	parameters, err := body.Parameters.Overlay(o.Parameters)
	request := infer.Request{Inputs: body.Inputs, Outputs: body.Outputs, Parameters: parameters, Headers: o.headers()}
	request.Timeout = cmp.Or(o.Timeout, body.Timeout)
	if request.Timeout > 0 {
		request.Deadline = time.Now().Add(request.Timeout)
	}
	return request, err
}

// headers is nil for most requests, which then allocate nothing for it.
func (o Options) headers() map[string]string {
	if o.TraceParent == "" && !o.Timings && o.Owner == "" && o.Cache == "" && o.Priority == infer.Normal {
		return nil
	}
	headers := map[string]string{}
	if o.Owner != "" {
		headers[infer.HeaderOwner] = o.Owner
	}
	if o.Priority != infer.Normal {
		headers[infer.HeaderPriority] = o.Priority.String()
	}
	if o.Cache != "" {
		headers[infer.HeaderCache] = string(o.Cache)
	}
	if o.Timings {
		headers[infer.HeaderTimings] = "true"
	}
	telemetry.Continue(headers, o.TraceParent, o.TraceState)
	return headers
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

// ParseSwitch reads true or false as any language prints them. Empty text is false.
func ParseSwitch(name, text string) (bool, error) {
	if text == "" {
		return false, nil
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, infer.Errorf(infer.InvalidInput, "%s is %.40q; give true or false", name, text)
	}
	return on, nil
}
