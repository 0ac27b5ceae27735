package triton

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/wrapperspb"
)

// messages has the fields of Triton's ModelConfig that a Python model can have, as name:type. A type is text, whole,
// float, flag, one of enums, or another message, and may follow [] for a list or {} for a map. Triton writes every
// field with its default, except for messages and the members of a oneof, which end in ? here.
var messages = map[string]string{
	"config": "name:text platform:text backend:text runtime:text version_policy:versions? max_batch_size:whole input:[]input output:[]output " +
		"batch_input:[]empty batch_output:[]empty optimization:optimization? dynamic_batching:dynamic? sequence_batching:sequences? " +
		"instance_group:[]group default_model_filename:text cc_model_filenames:{}text metric_tags:{}text parameters:{}parameter " +
		"model_warmup:[]warmup model_transaction_policy:transactions? response_cache:switch?",
	"empty":    "",
	"switch":   "enable:flag",
	"versions": "latest:latest? all:empty? specific:specific?",
	"latest":   "num_versions:whole",
	"specific": "versions:[]whole",
	"input": "name:text data_type:datatype format:format dims:[]whole reshape:reshape? is_shape_tensor:flag allow_ragged_batch:flag " +
		"optional:flag is_non_linear_format_io:flag",
	"output":       "name:text data_type:datatype dims:[]whole reshape:reshape? label_filename:text is_shape_tensor:flag is_non_linear_format_io:flag",
	"reshape":      "shape:[]whole",
	"optimization": "priority:priority input_pinned_memory:switch? output_pinned_memory:switch? gather_kernel_buffer_threshold:whole eager_batching:flag",
	"dynamic": "preferred_batch_size:[]whole max_queue_delay_microseconds:whole preserve_ordering:flag priority_levels:whole " +
		"default_priority_level:whole default_queue_policy:queue? priority_queue_policy:{}queue",
	"queue":         "timeout_action:action default_timeout_microseconds:whole allow_timeout_override:flag max_queue_size:whole",
	"sequences":     "direct:direct? oldest:oldest? max_sequence_idle_microseconds:whole control_input:[]control_input state:[]state iterative_sequence:flag",
	"direct":        "max_queue_delay_microseconds:whole minimum_slot_utilization:float",
	"oldest":        "max_candidate_sequences:whole preferred_batch_size:[]whole max_queue_delay_microseconds:whole preserve_ordering:flag",
	"control_input": "name:text control:[]control",
	"control":       "kind:control_kind int32_false_true:[]whole fp32_false_true:[]float bool_false_true:[]flag data_type:datatype",
	"state": "input_name:text output_name:text data_type:datatype dims:[]whole initial_state:[]initial_state " +
		"use_same_buffer_for_input_output:flag use_growable_memory:flag",
	"initial_state": "data_type:datatype dims:[]whole zero_data:flag? data_file:text? name:text",
	"group":         "name:text kind:kind count:whole gpus:[]whole secondary_devices:[]empty profile:[]text passive:flag host_policy:text",
	"parameter":     "string_value:text",
	"warmup":        "name:text batch_size:whole inputs:{}sample count:whole",
	"sample":        "data_type:datatype dims:[]whole zero_data:flag? random_data:flag? input_data_file:text?",
	"transactions":  "decoupled:flag",
}

// enums has the names of each one's values, in the order of their numbers.
var enums = map[string][]string{
	"datatype": {"TYPE_INVALID", "TYPE_BOOL", "TYPE_UINT8", "TYPE_UINT16", "TYPE_UINT32", "TYPE_UINT64",
		"TYPE_INT8", "TYPE_INT16", "TYPE_INT32", "TYPE_INT64", "TYPE_FP16", "TYPE_FP32", "TYPE_FP64", "TYPE_STRING", "TYPE_BF16"},
	"format":       {"FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW"},
	"kind":         {"KIND_AUTO", "KIND_GPU", "KIND_CPU", "KIND_MODEL"},
	"action":       {"REJECT", "DELAY"},
	"priority":     {"PRIORITY_DEFAULT", "PRIORITY_MAX", "PRIORITY_MIN"},
	"control_kind": {"CONTROL_SEQUENCE_START", "CONTROL_SEQUENCE_READY", "CONTROL_SEQUENCE_END", "CONTROL_SEQUENCE_CORRID"},
}

// JSON is the config as Triton gives it to the code of a model with that name, with all defaults. Its error is an *Error.
func (c *Config) JSON(model string) (json.RawMessage, error) {
	root, r := c.root.clone(), &reader{}
	root.set("name", strconv.Quote(model))
	root.set("backend", strconv.Quote(c.Served.Name))
	root.set("default_model_filename", strconv.Quote(cmp.Or(c.Filename, c.Served.Files[0])))
	if c.Versions.Latest > 0 {
		root.child("version_policy").child("latest").set("num_versions", strconv.Itoa(c.Versions.Latest))
	}
	for _, name := range []string{"input_pinned_memory", "output_pinned_memory"} {
		if optimization := root.child("optimization"); r.one(optimization, name) == nil {
			optimization.child(name).set("enable", "true")
		}
	}
	for _, batching := range []*field{r.one(root, "dynamic_batching"), r.one(r.one(root, "sequence_batching"), "oldest")} {
		if batching != nil && c.MaxBatchSize > 0 && len(r.all(batching, "preferred_batch_size")) == 0 {
			batching.set("preferred_batch_size", strconv.Itoa(c.MaxBatchSize))
		}
	}
	if c.Sequences != nil {
		root.child("sequence_batching").set("max_sequence_idle_microseconds", strconv.FormatInt(c.Sequences.Idle.Microseconds(), 10))
	}
	if len(r.all(root, "instance_group")) == 0 {
		root.child("instance_group").set("name", strconv.Quote(model))
	}
	for i, group := range r.all(root, "instance_group") {
		group.set("name", strconv.Quote(cmp.Or(r.text(group, "name"), fmt.Sprintf("%s_%d", model, i))))
		group.set("count", strconv.Itoa(max(r.number(r.one(group, "count"), 0, maxInstances), 1)))
	}
	config := r.message(root, "config")
	if r.err != nil {
		return nil, r.err
	}
	return json.Marshal(config)
}

func (r *reader) message(parent *field, kind string) map[string]any {
	object := map[string]any{}
	for declared := range strings.FieldsSeq(messages[kind]) {
		name, kind, _ := strings.Cut(declared, ":")
		kind, optional := strings.CutSuffix(kind, "?")
		switch inner := strings.TrimLeft(kind, "[]{}"); kind[0] {
		case '[':
			list := []any{}
			for _, f := range r.all(parent, name) {
				list = append(list, r.value(f, inner))
			}
			object[name] = list
		case '{':
			entries := map[string]any{}
			for _, entry := range r.all(parent, name) {
				entries[r.key(entry)] = r.value(r.one(entry, "value"), inner)
			}
			object[name] = entries
		default:
			if f := r.one(parent, name); f != nil || !optional {
				object[name] = r.value(f, kind)
			}
		}
	}
	return object
}

// key is that of a map's entry, which is text or a number.
func (r *reader) key(entry *field) string {
	if f := r.one(entry, "key"); f != nil && strings.Trim(f.literal, "0123456789") == "" {
		return f.literal
	}
	return r.text(entry, "key")
}

// value gives the default for a nil field.
func (r *reader) value(f *field, kind string) any {
	if _, isMessage := messages[kind]; isMessage {
		return r.message(f, kind)
	}
	alone, name := &field{}, ""
	if f != nil {
		alone.fields, name = []*field{f}, f.name
	}
	switch kind {
	case "text":
		return r.text(alone, name)
	case "flag":
		return r.flag(alone, name)
	case "whole":
		return r.number(f, math.MinInt64, math.MaxInt64)
	case "float":
		var value wrapperspb.DoubleValue
		r.literal(f, &value, "a number")
		if math.IsNaN(value.GetValue()) || math.IsInf(value.GetValue(), 0) {
			r.fail(f, "%s must be a finite number", name)
		}
		return value.GetValue()
	default:
		return enums[kind][r.enum(alone, name, enums[kind]...)]
	}
}
