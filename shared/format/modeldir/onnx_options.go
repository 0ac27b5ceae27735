package modeldir

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

const onnxKey = "onnx"

// ONNXOptions is the key `onnx` of model.yaml. Its JSON form is stored data, as a version's With.
type ONNXOptions struct {
	// TF32 lets a GPU round the factors of FP32 products to 10 bits.
	TF32 bool `json:"tf32,omitempty"`
	// CheckIndices is true unless it is set.
	CheckIndices *bool `json:"check_indices,omitempty"`
	// Optimization is a key of ONNXOptimizations, or empty for all.
	Optimization string `json:"optimization,omitempty"`
	// Session has configuration entries of the session, and CUDA options of that provider, under ONNX Runtime's names.
	Session map[string]string `json:"session,omitempty"`
	CUDA    map[string]string `json:"cuda,omitempty"`
}

// ONNXOptimizations has the numbers of ONNX Runtime's GraphOptimizationLevel.
var ONNXOptimizations = map[string]int{"none": 0, "basic": 1, "extended": 2, "all": 99}

// onnxValues is what one option may be set to.
type onnxValues struct {
	pattern *regexp.Regexp
	words   string
}

func oneOf(values ...string) onnxValues {
	return onnxValues{regexp.MustCompile("^(" + strings.Join(values, "|") + ")$"), strings.Join(values, " or ")}
}

// Only listed options are passed on. Others name files to read or write, take addresses of code, change the whole
// process, get around `gpu.memory`, or give wrong answers when shapes change. ONNX Runtime also ignores a misspelt entry.
var (
	onnxSwitch         = oneOf("0", "1")
	onnxSessionOptions = map[string]onnxValues{
		"optimization.disable_specified_optimizers":  {regexp.MustCompile(`^[\w,;]{1,1000}$`), "a list of optimizers' names without spaces"},
		"optimization.enable_cast_chain_elimination": onnxSwitch,
		"optimization.enable_gelu_approximation":     onnxSwitch,
		"session.disable_aot_function_inlining":      onnxSwitch,
		"session.disable_double_qdq_remover":         onnxSwitch,
		"session.disable_prepacking":                 onnxSwitch,
		"session.disable_quant_qdq":                  onnxSwitch,
		"session.enable_quant_qdq_cleanup":           onnxSwitch,
		"session.force_spinning_stop":                onnxSwitch,
		"session.intra_op.allow_spinning":            onnxSwitch,
		"session.qdq_matmulnbits_accuracy_level":     oneOf("0", "1", "2", "3", "4"),
		"session.qdqisint8allowed":                   onnxSwitch,
		"session.strict_shape_type_inference":        onnxSwitch,
		"session.x64quantprecision":                  onnxSwitch,
	}
	onnxCUDAOptions = map[string]onnxValues{
		"arena_extend_strategy":        oneOf("kSameAsRequested", "kNextPowerOfTwo"),
		"cudnn_conv1d_pad_to_nc1d":     onnxSwitch,
		"cudnn_conv_algo_search":       oneOf("HEURISTIC", "EXHAUSTIVE", "DEFAULT"),
		"cudnn_conv_use_max_workspace": onnxSwitch,
		"fuse_conv_bias":               onnxSwitch,
		"prefer_nhwc":                  onnxSwitch,
		"sdpa_kernel":                  {regexp.MustCompile(`^\d{1,5}$`), "a sum of the numbers of attention kernels"},
	}
	// onnxOwnOptions are those that another key decides.
	onnxOwnOptions = map[string]string{"use_tf32": "onnx.tf32", "gpu_mem_limit": "gpu.memory", "device_id": "the replica's CUDA_VISIBLE_DEVICES"}
)

// ReadONNXOptions returns the options of an ONNX version. It checks them again, since another release may have stored them.
func ReadONNXOptions(v *spec.Version) (o ONNXOptions, err error) {
	if len(v.With) == 0 {
		return o, nil
	}
	if err := json.Unmarshal(v.With, &o); err != nil {
		return o, fmt.Errorf("reading the options of %v: %w", v, err)
	}
	return o, o.check()
}

// setONNXOptions leaves With empty for a model that has none, which so keeps its revision.
func (b *Builder) setONNXOptions() (err error) {
	if !b.Declares(onnxKey) && b.onnxSequence == nil {
		return nil
	}
	var o ONNXOptions
	if err := b.Decode(onnxKey, &o); err != nil {
		return err
	}
	for _, options := range []map[string]string{o.Session, o.CUDA} {
		for name, text := range options {
			if on, isSwitch := (&node{text: text}).boolean(); isSwitch {
				options[name] = map[bool]string{false: "0", true: "1"}[on]
			}
		}
	}
	if err := o.check(); err != nil {
		return err
	}
	b.With, err = json.Marshal(storedONNX{o, b.onnxSequence})
	return err
}

func (o ONNXOptions) check() error {
	if _, known := ONNXOptimizations[o.Optimization]; !known && o.Optimization != "" {
		return failf(at(onnxKey, "optimization"), "is %q; %s", o.Optimization, suggest.Hint(o.Optimization, slices.Sorted(maps.Keys(ONNXOptimizations))))
	}
	return cmp.Or(checkONNXOptions("session", o.Session, onnxSessionOptions), checkONNXOptions("cuda", o.CUDA, onnxCUDAOptions))
}

func checkONNXOptions(group string, given map[string]string, allowed map[string]onnxValues) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		key := at(onnxKey, group, name)
		switch values, listed := allowed[name]; {
		case onnxOwnOptions[name] != "":
			return failf(key, "is decided by %s; set that instead", onnxOwnOptions[name])
		case !listed:
			return failf(key, "is not among the options that a model may set; %s", suggest.Hint(name, slices.Sorted(maps.Keys(allowed))))
		case !values.pattern.MatchString(given[name]):
			return failf(key, "is %q; it must be %s", given[name], values.words)
		}
	}
	return nil
}
