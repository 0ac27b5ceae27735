package main

import (
	"context"
	"io"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/inputs"
	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

const (
	inputsUse  = "MODEL [NAME=VALUE... | BODY | @FILE | -]"
	inputsHelp = "Give each input as NAME=VALUE: JSON for numbers, plain text for BYTES, or @FILE. A repeated NAME adds rows.\n" +
		"Or give one whole body, which is JSON or a raw file as over HTTP. With neither, or with -, it is standard input."
	encodingUsage = "`name` of the encoding of text files, such as windows-1252 or shift_jis (default: UTF-8, or what a byte order mark says)"
	priorityUsage = "`level` at which to wait for a busy model: high, normal or low (default: the model's, which is usually normal)"
)

// requestFlags are what `infer` and `task submit` both ask for.
type requestFlags struct {
	version, encoding string
	parameters        []string
	reader            inputs.Reader
	options           ingress.Options
	// stream is never set for a task.
	stream bool
}

func (f *requestFlags) add(flags *pflag.FlagSet) {
	f.reader.MaxSize = ingress.DefaultMaxRequestSize
	flags.StringVar(&f.version, "version", "", "`number` of the model's version (default: the model's default)")
	flags.StringArrayVar(&f.parameters, "param", nil, "`NAME=VALUE` overlays one of the model's parameters; VALUE is JSON or else a string")
	flags.StringVar(&f.options.AskedPriority, "priority", "", priorityUsage)
	flags.BoolVar(&f.reader.Raw, "raw", false, "take the body as a raw file even if it looks like JSON or NAME=VALUE")
	flags.StringVar(&f.encoding, "encoding", "", encodingUsage)
	flags.Var((*sizeFlag)(&f.reader.MaxSize), "max-request-size", "largest body to read")
}

// read takes the arguments of inputsUse.
func (f *requestFlags) read(ctx context.Context, catalog *registry.Catalog, args []string, isTask bool, warnings io.Writer) (r ingress.Request, err error) {
	f.options.Parameters, err = parseParameters(f.parameters)
	if err != nil {
		return r, err
	}
	f.reader.Encoding, err = charset.Lookup(f.encoding)
	if err != nil {
		return r, usagef("--encoding: %w", err)
	}
	if f.reader.Raw && f.encoding != "" {
		return r, usagef("--raw sends the bytes as they are, so it takes no --encoding")
	}
	if _, err := ingress.ParseVersion(f.version); err != nil {
		return r, usagef("--version: %w", err)
	}
	if err := ingress.CheckPriority(f.options.AskedPriority); err != nil {
		return r, usagef("--%w", err)
	}
	f.reader.Stdin, f.reader.Warnings = os.Stdin, warnings
	in := ingress.Ingress{Catalog: catalog}
	return in.Build(ctx, ingress.Incoming{Model: args[0], Version: f.version, Task: isTask, Stream: f.stream}, func(v *spec.Version) (ingress.Decoded, error) {
		body, err := f.reader.Read(ctx, v, args[1:])
		return ingress.Decoded{Body: body, Options: f.options}, err
	})
}

// parseParameters reads the values of --param.
func parseParameters(given []string) (infer.Parameters, error) {
	query := url.Values{}
	for _, parameter := range given {
		name, value, ok := strings.Cut(parameter, "=")
		if !ok || name == "" {
			return "", usagef("--param is %q; use NAME=VALUE, as in threshold=0.5", parameter)
		}
		query.Set("param."+name, value)
	}
	return codec.QueryParameters(query)
}
