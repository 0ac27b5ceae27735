package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/example"
)

const (
	maxCurlLines = 10
	// maxCurlBody keeps a line short enough to paste, in bytes.
	maxCurlBody = 8 << 10
	// maxZeros bounds the elements of an array that the shell makes.
	maxZeros = 4 << 20
)

// curlLines has a command for each model that is worth trying, and then what one must know to use them.
func (w welcome) curlLines() string {
	var lines strings.Builder
	for i, model := range w.modelsToTry() {
		folders := []string{filepath.Join(w.dir, model.Name, "samples")}
		if i == 0 {
			folders = append(folders, filepath.Join(w.dir, "samples"))
		}
		fmt.Fprintf(&lines, "  %s\n", w.curlLine(model, findSample(folders)))
	}
	text := lines.String()
	if strings.Contains(text, `{"b64":`) {
		lines.WriteString("\nFor a file of your own, put -F NAME=@FILE and -F NAME=VALUE in place of -d and its body.\n")
	}
	if strings.Contains(text, `@"$FILE`) {
		lines.WriteString("\nSet each $FILE variable to the path of a file first.\n")
	}
	return lines.String()
}

// modelsToTry has one model for each signature, and no steps of ensembles. The first is the
// one named like the folder, or else the outermost ensemble, or else the last model.
func (w welcome) modelsToTry() []*spec.Model {
	outermost := slices.DeleteFunc(slices.Clone(w.models), func(model *spec.Model) bool {
		return slices.ContainsFunc(w.models, func(other *spec.Model) bool { return other != model && other.Calls(model.Name) })
	})
	folder, _ := filepath.Abs(w.dir) // Without it, no name matches.
	rank := func(model *spec.Model) int {
		switch {
		case model.Name == filepath.Base(folder):
			return 0
		case model.Service() == spec.ServiceEnsemble:
			return 1
		}
		return 2
	}
	slices.Reverse(outermost)
	slices.SortStableFunc(outermost, func(a, b *spec.Model) int { return rank(a) - rank(b) })
	var chosen []*spec.Model
	shown := map[string]bool{}
	for _, model := range outermost {
		v := defaultVersion(model)
		signature := fmt.Sprint(v.Inputs, v.Outputs, v.CanStream())
		if !shown[signature] && len(chosen) < maxCurlLines {
			chosen, shown[signature] = append(chosen, model), true
		}
	}
	return chosen
}

func defaultVersion(model *spec.Model) *spec.Version {
	defaults := model.Defaults()
	return defaults[len(defaults)-1]
}

// findSample returns the last file of the first folder that has any, or "".
func findSample(folders []string) string {
	for _, dir := range folders {
		entries, _ := os.ReadDir(dir) // Most models have none.
		for _, entry := range slices.Backward(entries) {
			if !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") && !strings.HasSuffix(entry.Name(), ".md") {
				return filepath.Join(dir, entry.Name())
			}
		}
	}
	return ""
}

// curlLine is a command for a POSIX shell that calls a model with the sample, or else with a request
// that is made up. If there is no such request, it gets the model's schema.
func (w welcome) curlLine(model *spec.Model, sample string) string {
	v, curl := defaultVersion(model), "curl"
	if w.keyed {
		curl += ` -H "Authorization: Bearer $KEY"`
	}
	describe := curl + " " + shellQuote(w.url+"/openapi.json?model="+model.Name)
	if v.CanStream() {
		curl += " -N -H 'Accept: text/event-stream'"
	}
	url := w.url + "/api/models/" + model.Name + "/predict"
	if v.Sequence != nil {
		url += "?param.sequence_id=1&param.sequence_start=true&param.sequence_end=true"
	}
	url = shellQuote(url)
	if sample != "" {
		return curl + " --data-binary " + shellQuote("@"+sample) + " " + url
	}
	request := example.For(v)
	var line string
	if body, ok := request.Body(); ok {
		line = curl + " -d " + shellQuote(body) + " " + url
	} else if printf, ok := withZeros(v, request); ok {
		line = printf + " | " + curl + " -d @- " + url
	} else if fields, ok := withUploads(request, v.Typed != nil); ok {
		line = curl + fields + " " + url
	}
	if line == "" || len(line) > maxCurlBody {
		return describe
	}
	return line
}

// withZeros returns a command that prints the body, with packed zeros for the arrays that are too
// large to spell out. The line breaks that base64 adds do no harm, since curl -d drops them.
func withZeros(v *spec.Version, request example.Request) (string, bool) {
	escape := strings.NewReplacer("%", "%%", `\`, `\\`).Replace
	var members, arguments []string
	for _, input := range request {
		value := escape(input.JSON)
		if value == "" {
			info, _ := tensor.FindInfo(v.Inputs, input.Name)
			shape, elements := smallestShape(info, v.Typed != nil)
			if info.Datatype == tensor.Bytes || elements > maxZeros {
				return "", false
			}
			datatype := tensor.Uint8 // The gateway casts it.
			if info.Datatype == tensor.Bool {
				datatype = tensor.Bool
			}
			dims, _ := json.Marshal(shape) // Integers always encode.
			value = fmt.Sprintf(`{"datatype":"%v","shape":%s,"b64":"%%s"}`, datatype, dims)
			arguments = append(arguments, fmt.Sprintf(`"$(head -c %d /dev/zero | base64)"`, elements))
		}
		name, _ := json.Marshal(input.Name) // So does a string.
		members = append(members, escape(string(name))+":"+value)
	}
	return "printf " + shellQuote("{"+strings.Join(members, ",")+"}") + " " + strings.Join(arguments, " "), true
}

// smallestShape is that of one call. A count of elements above maxZeros is not exact.
func smallestShape(info tensor.Info, typed bool) (shape []int, elements int) {
	dims := info.Shape
	if typed {
		dims = dims[1:]
	}
	elements = 1
	for _, dim := range dims {
		shape, elements = append(shape, max(dim, 1)), min(elements*min(max(dim, 1), maxZeros+1), maxZeros+1)
	}
	return shape, elements
}

// withUploads returns the options of a form that takes its files from $FILE, $FILE2 and so on.
func withUploads(request example.Request, typed bool) (string, bool) {
	var options strings.Builder
	variable, files := "FILE", 0
	for _, input := range request {
		element := input.Schema.NotNull()
		for element.Items != nil {
			element = element.Items.NotNull()
		}
		switch {
		case element.Format == spec.FormatBinary:
			fmt.Fprintf(&options, ` -F %s@"$%s"`, shellQuote(input.Name+"="), variable)
			files++
			variable = fmt.Sprint("FILE", files+1)
		case input.JSON == "":
			return "", false
		default:
			options.WriteString(" --form-string " + shellQuote(input.Name+"="+formValue(input.JSON, element, typed)))
		}
	}
	return options.String(), true
}

// formValue gives text as it is, and anything else as JSON. An untyped model's field for text is one element, not the tensor.
func formValue(value string, element *spec.Schema, typed bool) string {
	if !typed && (element.Type == "string" || element.AnyOf != nil) {
		value = strings.Trim(value, "[]")
	}
	_ = json.Unmarshal([]byte(value), &value) // What is not a string stays as it is.
	return value
}

var shellSafe = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./-]+$`)

func shellQuote(word string) string {
	if shellSafe.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
