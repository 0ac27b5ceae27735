package triton

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
)

// completion is what a model's auto_complete_config may change, in the form of Config.JSON.
type completion struct {
	MaxBatchSize int               `json:"max_batch_size"`
	Inputs       []completedTensor `json:"input"`
	Outputs      []completedTensor `json:"output"`
	Batching     *struct{}         `json:"dynamic_batching"`
	Policy       struct {
		Decoupled bool `json:"decoupled"`
	} `json:"model_transaction_policy"`
}

type completedTensor struct {
	Name     string  `json:"name"`
	Datatype string  `json:"data_type"`
	Dims     []int64 `json:"dims"`
	Optional bool    `json:"optional"`
}

// Complete returns the config with what the model has added to its JSON.
func (c *Config) Complete(completed []byte) (*Config, error) {
	var more completion
	if err := json.Unmarshal(completed, &more); err != nil {
		return nil, &Error{1, fmt.Sprintf("auto_complete_config gave a config that cannot be read: %v", err)}
	}
	root := c.root.clone()
	root.set("max_batch_size", strconv.Itoa(more.MaxBatchSize))
	root.completeTensors("input", more.Inputs)
	root.completeTensors("output", more.Outputs)
	if more.Batching != nil {
		root.child("dynamic_batching")
	}
	if more.Policy.Decoupled {
		root.child("model_transaction_policy").set("decoupled", "true")
	}
	return read(root, func(string, string) Backend { return c.Served })
}

func (f *field) completeTensors(kind string, tensors []completedTensor) {
	r := &reader{}
	for _, t := range tensors {
		i := slices.IndexFunc(f.fields, func(given *field) bool { return given.name == kind && r.text(given, "name") == t.Name })
		if i < 0 {
			i, f.fields = len(f.fields), append(f.fields, &field{name: kind, line: f.line})
			f.fields[i].set("name", strconv.Quote(t.Name))
		}
		var dims []string
		for _, dim := range t.Dims {
			dims = append(dims, strconv.FormatInt(dim, 10))
		}
		f.fields[i].set("data_type", t.Datatype)
		f.fields[i].set("dims", dims...)
		if t.Optional {
			f.fields[i].set("optional", "true")
		}
	}
}

// clone returns a copy of which nothing has been used.
func (f *field) clone() *field {
	copied := &field{name: f.name, line: f.line, literal: f.literal}
	for _, child := range f.fields {
		copied.fields = append(copied.fields, child.clone())
	}
	return copied
}

// child returns the message with that name, and adds it if there is none.
func (f *field) child(name string) *field {
	if i := slices.IndexFunc(f.fields, func(child *field) bool { return child.name == name }); i >= 0 {
		return f.fields[i]
	}
	f.fields = append(f.fields, &field{name: name, line: f.line})
	return f.fields[len(f.fields)-1]
}

// set replaces the values of a field.
func (f *field) set(name string, literals ...string) {
	line := f.child(name).line
	f.fields = slices.DeleteFunc(f.fields, func(child *field) bool { return child.name == name })
	for _, literal := range literals {
		f.fields = append(f.fields, &field{name: name, line: line, literal: literal})
	}
}
