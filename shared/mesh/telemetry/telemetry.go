// Package telemetry exports OpenTelemetry spans. A trace's context travels in a request's headers.
package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// flushTimeout keeps a collector that is away from holding up a process's exit.
const flushTimeout = 3 * time.Second

// Stage is a part of a request's way, and the first word of its span's name.
type Stage string

// The stages. Call and Submit are the caller's, and hold the replica's Queue and Run.
const (
	Call   Stage = "call"
	Submit Stage = "submit"
	Queue  Stage = "queue"
	Run    Stage = "run"
)

func (s Stage) kind() trace.SpanKind {
	switch s {
	case Call:
		return trace.SpanKindClient
	case Submit:
		return trace.SpanKindProducer
	case Run:
		return trace.SpanKindServer
	default:
		return trace.SpanKindInternal
	}
}

// Tracer makes one service's spans. A nil one makes none, at no cost.
type Tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
	log      *slog.Logger
}

// Open reads the standard OTEL_* variables. It returns nil unless they name an endpoint.
func Open(ctx context.Context, service spec.Service, log *slog.Logger) (*Tracer, error) {
	if setting("ENDPOINT") == "" || strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || os.Getenv("OTEL_TRACES_EXPORTER") == "none" {
		return nil, nil
	}
	var exporter sdk.SpanExporter
	var err error
	switch protocol := setting("PROTOCOL"); protocol {
	case "", "http/protobuf":
		exporter, err = otlptracehttp.New(ctx)
	case "grpc":
		exporter, err = otlptracegrpc.New(ctx)
	default:
		err = fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q; use http/protobuf or grpc", protocol)
	}
	if err != nil {
		return nil, fmt.Errorf("setting up traces: %w", err)
	}
	own, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "jetinfer-"+string(service)), attribute.String("service.version", wire.Release)),
		resource.WithHost(), resource.WithProcessPID(), resource.WithFromEnv())
	if err != nil {
		log.Warn("traces lack some resource attributes", "error", err)
	}
	// The batcher's queue is bounded, and drops spans rather than hold up requests.
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(own))
	return &Tracer{provider: provider, tracer: provider.Tracer("jetinfer"), log: log}, nil
}

func setting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

// Close sends the spans that are left.
func (t *Tracer) Close() {
	if t == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		t.log.Warn("cannot send the last traces", "error", err)
	}
}

// Span is a stage in progress. The zero value does nothing.
type Span struct{ span trace.Span }

// Start begins a stage below the span that the headers name, or as a new trace.
func (t *Tracer) Start(stage Stage, v *spec.Version, headers map[string]string, at time.Time) Span {
	if t == nil {
		return Span{}
	}
	parent := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier(headers))
	_, span := t.tracer.Start(parent, string(stage)+" "+v.Model, trace.WithTimestamp(at), trace.WithSpanKind(stage.kind()),
		trace.WithAttributes(attribute.String("jetinfer.model", v.Model), attribute.Int("jetinfer.version", v.Number)))
	return Span{span}
}

// Within returns headers that put later stages below this one. It leaves the given ones alone, since steps share them.
func (s Span) Within(headers map[string]string) map[string]string {
	if s.span == nil {
		return headers
	}
	carrier := make(propagation.MapCarrier, len(headers)+1)
	maps.Copy(carrier, headers)
	propagation.TraceContext{}.Inject(trace.ContextWithSpan(context.Background(), s.span), carrier)
	return carrier
}

// SetTask names the task that the stage belongs to.
func (s Span) SetTask(id string) {
	if s.span != nil {
		s.span.SetAttributes(attribute.String("jetinfer.task", id))
	}
}

// SetBatch says how many requests reached the model together.
func (s Span) SetBatch(requests int) {
	if s.span != nil {
		s.span.SetAttributes(attribute.Int("jetinfer.batch.requests", requests))
	}
}

// End records only a failure's code, since its message may quote the request.
func (s Span) End(failure *infer.Error) {
	if s.span == nil {
		return
	}
	if failure != nil {
		s.span.SetAttributes(attribute.String("error.type", string(failure.Code)))
		s.span.SetStatus(codes.Error, string(failure.Code))
	}
	s.span.End()
}

// maxTraceState is the length that W3C Trace Context asks every system to pass on.
const maxTraceState = 512

// Continue puts a caller's trace context into a request's headers. It drops what the propagator, which
// is their only reader, would not understand: both values for a malformed parent, or else the state alone.
func Continue(headers map[string]string, parent, state string) {
	if parent == "" {
		return
	}
	if len(state) > maxTraceState {
		state = ""
	}
	given := propagation.MapCarrier{wire.HeaderTraceParent: parent, wire.HeaderTraceState: state}
	var w3c propagation.TraceContext
	w3c.Inject(w3c.Extract(context.Background(), given), propagation.MapCarrier(headers))
}

// Context returns the part of the headers that places a request in a trace, or nil.
func Context(headers map[string]string) (kept map[string]string) {
	for _, name := range (propagation.TraceContext{}).Fields() {
		if value, ok := headers[name]; ok {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[name] = value
		}
	}
	return kept
}
