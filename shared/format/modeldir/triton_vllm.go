package modeldir

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

// TritonVLLM is the backend whose model.json stands for the keys of an engine.
const TritonVLLM = "vllm"

var hubID = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*$`)

// engineArguments is a model.json: vLLM's settings by their names in Python.
type engineArguments map[string]json.RawMessage

// take removes a setting, and returns it as text. That is empty if there is none.
func (a engineArguments) take(name string) string {
	defer delete(a, name)
	return argumentText(a[name])
}

func argumentText(value json.RawMessage) (text string) {
	if value == nil || json.Unmarshal(value, &text) == nil {
		return text
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, value) // It was read as JSON.
	return compact.String()
}

// vllmKeys gives the keys of an engine, except those that model.yaml has made pointless by choosing another engine or other weights.
func (t *tritonModel) vllmKeys(b *Builder) ([]pair, error) {
	if b.Declares("command") {
		return nil, nil
	}
	file := b.Dir.byName[b.Entry].local
	text, err := readConfigFile(file)
	if err != nil {
		return nil, err
	}
	var arguments engineArguments
	if err := json.Unmarshal(charset.Convert(text), &arguments); err != nil {
		return nil, fmt.Errorf(`%s: it must be a JSON object of vLLM's settings, such as {"model": "owner/repo"}: %w`, file, err)
	}
	p := position{file, 1}
	keys := []pair{
		p.key("engine", p.scalar(TritonVLLM)),
		p.key("trust_remote_code", p.scalar(strings.EqualFold(arguments.take("trust_remote_code"), "true"))),
	}
	model, revision := arguments.take("model"), arguments.take("revision")
	if !b.Declares("source") && !b.Declares("weights") {
		key, value, err := locateWeights(b, model, revision)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		keys = append(keys, p.key(key, p.scalar(value)))
	}
	if chosen, _ := b.doc.root.find("engine"); chosen.value != nil && chosen.value.text != TritonVLLM {
		return keys, nil
	}
	if t.Instances > 1 {
		t.ignore("instance_group.count (a replica runs one engine)")
	}
	devices := 1
	for _, name := range []string{"tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"} {
		count, _ := strconv.ParseInt(argumentText(arguments[name]), 10, 16) // vLLM refuses anything else.
		devices *= max(int(count), 1)
	}
	if devices > 1 {
		keys = append(keys, p.key("gpu", p.mapping(p.key("exclusive", p.scalar(true)), p.key("count", p.scalar(devices)))))
	}
	args := &node{position: p, kind: kindList}
	for _, argument := range arguments.commandLine() {
		args.items = append(args.items, p.scalar(argument))
	}
	return append(keys, p.key("args", args)), nil
}

// locateWeights turns model.json's model into `weights` or `source`.
func locateWeights(b *Builder, model, revision string) (key, value string, err error) {
	if model == "" {
		return "", "", errors.New(`it has no "model"`)
	}
	// A path into the model's own folder is written as Triton's container saw it.
	local := path.Clean(model)
	if at := strings.LastIndex("/"+local+"/", "/"+b.Model+"/"); at >= 0 {
		local = strings.TrimPrefix((local + "/")[at+len(b.Model)+1:], strconv.Itoa(b.Number)+"/")
	}
	for _, dir := range []string{path.Clean(model), path.Clean(local)} {
		if b.Dir.Has(path.Join(dir, "config.json")) {
			return "weights", dir, nil
		}
	}
	if !hubID.MatchString(model) {
		return "", "", fmt.Errorf(`"model" is %.200q, which is neither a Hub id such as owner/repo nor a folder with a config.json in the version's folder; `+
			`replicas have only the model's own files, so move the weights there and give that folder's name`, model)
	}
	if revision != "" {
		model += "@" + revision
	}
	return "source", "hf://" + model, nil
}

// commandLine gives the settings as the flags of `vllm serve`.
func (a engineArguments) commandLine() (line []string) {
	// The first is jetinfer's to choose, and vLLM has dropped the second.
	a.take("served_model_name")
	a.take("disable_log_requests")
	// Triton samples with vLLM's own defaults, where the server would take those of the model's generation_config.json.
	a["generation_config"] = json.RawMessage(strconv.Quote(cmp.Or(a.take("generation_config"), "vllm")))
	for _, name := range slices.Sorted(maps.Keys(a)) {
		flag, text := strings.ReplaceAll(name, "_", "-"), argumentText(a[name])
		var items []json.RawMessage
		_ = json.Unmarshal(a[name], &items) // Only a list has any.
		switch off := strings.EqualFold(text, "false"); {
		case text == "", text == "[]", off && name == "disable_log_stats": // That flag has no opposite.
		case off:
			line = append(line, "--no-"+flag)
		case strings.EqualFold(text, "true"):
			line = append(line, "--"+flag)
		case items == nil:
			line = append(line, "--"+flag, text)
		default:
			line = append(line, "--"+flag)
			for _, item := range items {
				line = append(line, argumentText(item))
			}
		}
	}
	return line
}
