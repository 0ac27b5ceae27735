package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// welcome is what `up` prints when it is ready.
type welcome struct {
	dir, url, broker, dataDir string
	// grpc is empty for a gateway without it.
	grpc string
	// models are those that serve, with steps before their ensembles.
	models []*spec.Model
	// others names the models that the broker has from earlier runs or other pushes.
	others []string
	// kept and removed name the folder's models that a push or a removal has changed since `up` pushed them.
	kept, removed []string
	// unloaded names those that an operator has unloaded.
	unloaded []string
	// keyed means that callers need a key.
	keyed bool
}

func printWelcome(out io.Writer, w welcome) {
	var text strings.Builder
	names := make([]string, len(w.models))
	for i, model := range w.models {
		names[i] = model.Name
	}
	slices.Sort(names)
	fmt.Fprintf(&text, "\nModels  %s\n", cmp.Or(strings.Join(names, ", "), "none"))
	if len(w.kept) > 0 {
		fmt.Fprintf(&text, "Kept    %s (as last pushed, not as in this folder; an edit or `jetinfer push` replaces one)\n", strings.Join(w.kept, ", "))
	}
	if len(w.removed) > 0 {
		fmt.Fprintf(&text, "Removed %s (an edit or `jetinfer push` brings one back)\n", strings.Join(w.removed, ", "))
	}
	if len(w.unloaded) > 0 {
		fmt.Fprintf(&text, "Unloaded %s (an edit or POST /v2/repository/models/NAME/load loads one)\n", strings.Join(w.unloaded, ", "))
	}
	if len(w.others) > 0 {
		fmt.Fprintf(&text, "Others  %s (not in this folder; `jetinfer remove NAME` takes one out)\n", strings.Join(w.others, ", "))
	}
	fmt.Fprintf(&text, "HTTP    %s\n", w.url)
	if w.grpc != "" {
		fmt.Fprintf(&text, "gRPC    %s\n", w.grpc)
	}
	fmt.Fprintf(&text, "NATS    %s\n", w.broker)
	if w.dataDir != "" {
		fmt.Fprintf(&text, "Data    %s\n", w.dataDir)
	}
	text.WriteString("\njetinfer is ready.")
	if len(w.models) > 0 {
		text.WriteString(" Try it:\n\n" + w.curlLines())
	}
	fmt.Fprintln(out, text.String())
}
