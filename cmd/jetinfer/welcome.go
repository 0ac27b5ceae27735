package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

const (
	// maxMadeUpElements keeps a made-up body short enough to paste.
	maxMadeUpElements = 256
	maxCurlLines      = 10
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
		text.WriteString(" Try it:\n\n")
		for _, model := range w.modelsToTry() {
			fmt.Fprintf(&text, "  %s\n", w.curlLine(model))
		}
		if strings.Contains(text.String(), `{"b64":`) {
			text.WriteString("\nFor a file of your own, put --data-binary @FILE in place of -d and its body.\n")
		}
	}
	fmt.Fprintln(out, text.String())
}

// modelsToTry has the outermost ensemble, or else the last model. One saved model of each other signature follows.
func (w welcome) modelsToTry() []*spec.Model {
	first := w.models[len(w.models)-1]
	for _, candidate := range w.models {
		if candidate.Service() == spec.ServiceEnsemble {
			first = candidate
		}
	}
	chosen := []*spec.Model{first}
	for _, candidate := range w.models {
		v := candidate.Latest()
		shown := slices.ContainsFunc(chosen, func(other *spec.Model) bool {
			return other.Calls(candidate.Name) || slices.Equal(tensorNames(other.Latest()), tensorNames(v))
		})
		if saved := v.Typed != nil && v.Typed.ListsAreRows; saved && !shown && len(chosen) < maxCurlLines {
			chosen = append(chosen, candidate)
		}
	}
	return chosen
}

func tensorNames(v *spec.Version) []string {
	return tensor.NameList(slices.Concat(v.Inputs, v.Outputs))
}

func (w welcome) curlLine(model *spec.Model) string {
	predict := shellQuote(w.url + "/api/models/" + model.Name + "/predict")
	curl := "curl"
	if w.keyed {
		curl += ` -H "Authorization: Bearer $KEY"`
	}
	describe := curl + " " + shellQuote(w.url+"/v2/models/"+model.Name)
	if model.Latest().Streaming {
		curl += " -N -H 'Accept: text/event-stream'"
	}
	if sample, ok := w.findSample(model); ok {
		return curl + " --data-binary " + shellQuote("@"+sample) + " " + predict
	}
	if typed := model.Latest().Typed; typed != nil {
		// An example has dots for a file, and for what is too long to spell out.
		if body := codec.ExampleValue(typed.Inputs); !strings.Contains(body, "...") {
			return curl + " -d " + shellQuote(body) + " " + predict
		}
	} else if body, ok := madeUpBody(model.Latest().Inputs); ok {
		return curl + " -d " + shellQuote(body) + " " + predict
	}
	return describe
}

// findSample looks for a body in a folder named samples, within or beside the model's.
func (w welcome) findSample(model *spec.Model) (string, bool) {
	for _, dir := range []string{filepath.Join(w.dir, model.Name, "samples"), filepath.Join(w.dir, "samples")} {
		entries, _ := os.ReadDir(dir) // Most folders have none.
		for _, entry := range slices.Backward(entries) {
			if !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") && !strings.HasSuffix(entry.Name(), ".md") {
				return filepath.Join(dir, entry.Name()), true
			}
		}
	}
	return "", false
}

func madeUpBody(inputs []tensor.Info) (string, bool) {
	body, elements := map[string]any{}, 1
	for _, input := range inputs {
		if input.Optional {
			continue
		}
		var value any = 1
		switch {
		case input.Datatype == tensor.Bool:
			value = true
		case input.Datatype == tensor.Bytes && input.ContentType != "" && !strings.HasPrefix(input.ContentType, "text/"):
			return "", false
		case input.Datatype == tensor.Bytes:
			value = "hello"
		}
		count := 1
		for _, dim := range slices.Backward(input.Shape) {
			count *= max(dim, 1)
			if elements+count > maxMadeUpElements {
				return "", false
			}
			value = slices.Repeat([]any{value}, max(dim, 1))
		}
		body[input.Name], elements = value, elements+count
	}
	text, err := json.Marshal(body)
	return string(text), err == nil
}

var shellSafe = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./-]+$`)

func shellQuote(word string) string {
	if shellSafe.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
