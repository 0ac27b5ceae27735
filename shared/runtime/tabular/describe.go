package tabular

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

// defaultRows is the default batch.max_rows. A DataFrame costs much the same for any few rows.
const defaultRows, mostRows = 256, 1_000_000

// maxExample is the longest row that is spelled out in the banner's curl line and in errors.
const maxExample = 1000

// settings is all that the Python classes are told about a model, at a push and again in a replica.
type settings struct {
	File   string `json:"file"`
	Format string `json:"format"`
	// Versions are those of origin.
	Versions map[string]string `json:"versions"`
	// AsEstimator makes an XGBoost file predict as XGBClassifier or XGBRegressor would.
	AsEstimator bool `json:"as_estimator"`
	// Inputs, Outputs and Categories come from model.yaml.
	Inputs     []declaration    `json:"inputs"`
	Outputs    []declaration    `json:"outputs"`
	Categories map[string][]any `json:"categories"`
	// Signature has the inputs of MLmodel, and Metadata those of model-settings.json.
	Signature string        `json:"signature"`
	Metadata  []declaration `json:"metadata"`
}

// declaration is a tensor.Info whose datatype and shape may be left out.
type declaration struct {
	Name        string `json:"name"`
	Datatype    string `json:"datatype"`
	Shape       []int  `json:"shape"`
	Optional    bool   `json:"optional"`
	ContentType string `json:"content_type"`
}

// source is the settings, with what only the push needs.
type source struct {
	settings
	lz4     bool
	maxRows int
	// These are from MLmodel: versions, the pickle of a python_function, and a list of requirements below the top folder.
	python, mlflow, lightgbm, code, requirements string
}

// description is what serving.py finds out about a model.
type description struct {
	Inputs   []tensor.Info              `json:"inputs"`
	Outputs  []tensor.Info              `json:"outputs"`
	Examples map[string]json.RawMessage `json:"examples"`
	// Classes is the JSON of the labels.
	Classes string `json:"classes"`
	// Array means that the one input is x, with all of a row's numbers.
	Array bool `json:"array"`
	// Custom means that the model has code of the user's own.
	Custom      bool `json:"custom"`
	Underscored bool `json:"underscored"`
}

// Describe loads the model in the environment that its file calls for.
func (Runtime) Describe(ctx context.Context, b *modeldir.Builder) error {
	s := &source{}
	if err := cmp.Or(python.ChooseVersion(b), s.readKeys(b), s.find(b)); err != nil {
		return err
	}
	b.Entry = s.File
	if b.NoCode {
		b.LeaveUnchecked("its signature is read by loading " + s.File)
		return nil
	}
	found, err := s.survey(ctx, b)
	if err != nil {
		return err
	}
	s.Versions = found.Versions
	o := options{DeclaredOutputs: true, Class: "Table", Settings: s.settings}
	o.Environment, err = chooseEnvironment(s, found, b.Dir)
	if err != nil {
		return err
	}
	requirements := o.Environment.requirements(b.Version)
	requirements.Folder = b.Dir
	_, err = pyenv.Interpreter(ctx, requirements, b.Log.With("model", b.Model))
	if err != nil {
		return found.explain(s.File, err)
	}
	var d description
	if err := shipped("serving", o.Class, requirements).Describe(ctx, b, s.settings, &d); err != nil {
		return err
	}
	if d.Array {
		o.Class = "Array"
	}
	d.apply(b.Version)
	// Code of the user's own may look at a whole column, as fillna(median) does, and so must not see strangers' rows.
	if !d.Custom || s.maxRows > 0 || b.Declares("batch") {
		b.Batch = &spec.Batch{MaxRows: cmp.Or(s.maxRows, defaultRows)}
	}
	b.With, err = json.Marshal(o)
	return err
}

func (s *source) readKeys(b *modeldir.Builder) (err error) {
	s.Inputs, err = declarations("inputs", b.Inputs)
	if err != nil {
		return err
	}
	s.Outputs, err = declarations("outputs", b.Outputs)
	return cmp.Or(err, b.Decode(categoriesKey, &s.Categories))
}

func declarations(key string, infos []tensor.Info) (all []declaration, err error) {
	for i, info := range infos {
		var problem string
		switch {
		case info.Shape != nil && !info.HasRows():
			problem = fmt.Sprintf("has shape %v, but dimension 0 counts rows, so it must be -1", info.Shape)
		case key == "inputs" && len(infos) > 1 && len(info.Shape) > 1:
			problem = fmt.Sprintf("has shape %v, but a column has one value in each row; leave the shape out", info.Shape)
		case info.Datatype == tensor.BF16:
			problem = "is BF16, which NumPy lacks; make it FP32"
		}
		if problem != "" {
			return nil, &spec.FieldError{Path: []string{key, strconv.Itoa(i)}, Message: fmt.Sprintf("%s[%d] (%q) %s", key, i, info.Name, problem)}
		}
		d := declaration{Name: info.Name, Shape: info.Shape, Optional: info.Optional, ContentType: info.ContentType}
		if info.Datatype != 0 {
			d.Datatype = info.Datatype.String()
		}
		all = append(all, d)
	}
	return all, nil
}

func (s *source) survey(ctx context.Context, b *modeldir.Builder) (found origin, err error) {
	question := map[string]string{"file": s.File, "format": s.Format}
	if s.Format == formatMLflow {
		if path.Ext(s.code) != ".pkl" {
			return found, nil
		}
		question = map[string]string{"file": s.code, "format": formatPickle}
	}
	bare := pyenv.Requirements{Folder: b.Dir, SourcesOnly: true, Python: b.Python}
	if s.lz4 {
		bare.Packages = []string{"lz4"}
	}
	err = shipped("survey", "Survey", bare).Describe(ctx, b, question, &found)
	return found, err
}

func (o origin) explain(file string, err error) error {
	var saved []string
	for _, module := range []string{"sklearn", formatXGBoost, formatCatBoost} {
		if version := o.Versions[module]; version != "" {
			saved = append(saved, packageOf[module]+" "+version)
		}
	}
	if saved == nil {
		return err
	}
	return fmt.Errorf("%s was saved by %s, and needs just that; if the folder's requirements ask for another version, "+
		"change them, or save the model again with that one: %w", file, strings.Join(saved, " and "), err)
}

// apply sets a version's signature.
func (d description) apply(v *spec.Version) {
	for _, infos := range [][]tensor.Info{d.Inputs, d.Outputs} {
		for i := range infos {
			if infos[i].Datatype == tensor.Bytes {
				infos[i].ContentType = cmp.Or(infos[i].ContentType, spec.ContentText)
			}
		}
	}
	v.Inputs, v.Outputs, v.Typed = d.Inputs, d.Outputs, spec.NewTyped(d.Inputs, d.Outputs)
	v.Typed.Table, v.Typed.ListsAreRows, v.Typed.Underscored = true, true, d.Underscored
	for i, column := range v.Typed.Inputs.Properties {
		if d.Array {
			break
		}
		schema := &spec.Schema{AnyOf: []*spec.Schema{column.Schema, {Type: "null"}}}
		if example, known := d.Examples[column.Name]; known {
			schema.Examples = []json.RawMessage{example}
		}
		v.Typed.Inputs.Properties[i].Schema = schema
	}
	if example := exampleRow(v); example != "" && len(example) <= maxExample {
		v.Typed.Inputs.Examples = []json.RawMessage{json.RawMessage(example)}
	}
	if schema := v.Typed.Outputs.Properties.Find("probabilities"); schema != nil && d.Classes != "" {
		schema.Description = "In the order of the classes: " + d.Classes
	}
}

// exampleRow is a whole request, or "" for an array that is not one row of numbers. The codec's own example would leave out all but the first few columns.
func exampleRow(v *spec.Version) string {
	var members []string
	for i, column := range v.Typed.Inputs.Properties {
		name, _ := json.Marshal(column.Name) // A string always encodes.
		value := codec.ExampleValue(column.Schema)
		if shape := v.Inputs[i].Shape; len(shape) == 2 && shape[1] > 0 {
			value = "[" + strings.Join(slices.Repeat([]string{"1"}, min(shape[1], maxExample)), ", ") + "]"
		} else if len(shape) > 1 {
			return ""
		}
		members = append(members, string(name)+": "+value)
	}
	return "{" + strings.Join(members, ", ") + "}"
}
