package httpapi

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/format/example"
)

const predictTemplate, tasksTemplate = "/api/models/{name}/predict", "/api/models/{name}/tasks"

// withModels returns a copy of the general document, which stays as it is, with the routes of some versions added.
func (d openAPIDocument) withModels(versions []*spec.Version) openAPIDocument {
	d.Tags, d.Paths, d.Components = slices.Clone(d.Tags), maps.Clone(d.Paths), maps.Clone(d.Components)
	d.Components["schemas"] = maps.Clone(d.Components["schemas"])
	for _, v := range versions {
		d.addModel(v)
	}
	return d
}

// ofModel returns a document with only the routes of one version, and those that follow its tasks.
func (d openAPIDocument) ofModel(v *spec.Version) openAPIDocument {
	d = d.withModels([]*spec.Version{v})
	maps.DeleteFunc(d.Paths, func(path string, _ map[string]object) bool {
		return !strings.HasPrefix(path, "/api/models/"+v.Model+"/") && !strings.HasPrefix(path, "/api/tasks/{id}")
	})
	maps.DeleteFunc(d.Components["schemas"], func(name string, _ any) bool {
		shared := []string{"Error", "Timing", "Task", "File", "Upload", "PredictAnswer", "Values", "Value"}
		return !strings.HasPrefix(name, v.Model+".") && !slices.Contains(shared, name)
	})
	d.Components["responses"] = object{"Error": d.Components["responses"]["Error"]}
	d.Tags = slices.DeleteFunc(d.Tags, func(tag object) bool { return tag["name"] != "tasks" && tag["name"] != modelTag(v) })
	return d
}

// modelTag differs from the general tags, whatever the model's name.
func modelTag(v *spec.Version) string { return "model " + v.Model }

func (d *openAPIDocument) addModel(v *spec.Version) {
	described := codec.Describe(v)
	maps.Copy(d.Components["schemas"], modelSchemas(v, described))
	tag := object{"name": modelTag(v)}
	put(tag, "description", described.Doc)
	d.Tags = append(d.Tags, tag)

	body := object{"required": true, "content": requestContent(v)}
	predict := d.addOperation(v, predictTemplate, "predict", body)
	predict["summary"], predict["x-typed"] = "Call "+v.Model, v.Typed != nil
	put(predict, "description", described.Doc)
	predict["responses"] = object{"200": answerOf(v), "default": object{"$ref": "#/components/responses/Error"}}

	if !v.RunsOnce() {
		submit := d.addOperation(v, tasksTemplate, "submit", body)
		submit["summary"] = "Store a call of " + v.Model + " as a task"
		submit["description"] = "The task's result, at /api/tasks/{id}/result, is a " + v.Model + ".Answer."
	}
}

// addOperation copies the general operation of a route to the path with the model's name in it.
func (d *openAPIDocument) addOperation(v *spec.Version, template, verb string, body object) object {
	operation := maps.Clone(d.Paths[template]["post"])
	parameters, _ := operation["parameters"].([]any)
	operation["parameters"] = parameters[1:] // The first is the name.
	operation["operationId"], operation["tags"], operation["requestBody"] = verb+"_"+v.Model, []string{modelTag(v)}, body
	d.Paths[strings.Replace(template, "{name}", v.Model, 1)] = map[string]object{"post": operation}
	return operation
}

func requestContent(v *spec.Version) object {
	asJSON := object{"schema": schemaRef(v.Model + ".Input")}
	if body, ok := example.For(v).Body(); ok {
		asJSON["example"] = json.RawMessage(body)
	}
	content := object{"application/json": asJSON, "multipart/form-data": object{"schema": schemaRef(v.Model + ".Form")}}
	if raw, ok := codec.BodyInput(v); ok {
		content["application/octet-stream"] = object{"schema": object{"type": "string", "format": "binary", "description": "The input " + raw.Name + "."}}
	}
	return content
}

func answerOf(v *spec.Version) object {
	content, ways := object{}, []string{}
	if !v.Streaming {
		content["application/json"] = object{"schema": schemaRef(v.Model + ".Answer")}
		content["*/*"] = object{"schema": object{"type": "string", "format": "binary"}}
		ways = append(ways, "The outputs, or with `output` that one as the whole body.")
	}
	if v.CanStream() {
		content[eventStream] = object{"schema": schemaRef(v.Model + ".Event")}
		ways = append(ways, "With `Accept: text/event-stream`, each response is the data of an event, until one named `end` or `error`.")
	}
	return object{"description": strings.Join(ways, " "), "content": content}
}

// modelSchemas returns a version's components by name.
func modelSchemas(v *spec.Version, described spec.Typed) object {
	in := schemaWriter{model: v.Model, defs: described.Defs}
	out := schemaWriter{model: v.Model, defs: described.Defs, answer: true}
	schemas := object{v.Model + ".Input": in.write(inputSchema(v, described)), v.Model + ".Form": formSchema(v, described, in)}
	if !v.Streaming {
		schemas[v.Model+".Answer"] = answerSchema(out.write(described.Outputs))
	}
	if v.CanStream() {
		schemas[v.Model+".Event"] = answerSchema(out.write(described.Yields))
	}
	for name, def := range described.Defs {
		schemas[in.typeName(name)] = in.write(def)
	}
	return schemas
}

// inputSchema adds the rules that the codec has for the body as a whole.
func inputSchema(v *spec.Version, described spec.Typed) *spec.Schema {
	input := *described.Inputs
	if v.Typed != nil {
		input.Description = "One call. An array of these is a call for each, and makes each output a list."
	}
	if !described.Table {
		input.AdditionalProperties = &spec.Schema{False: true}
		return &input
	}
	input.AdditionalProperties, input.Properties = nil, slices.Clone(input.Properties)
	for i, column := range input.Properties {
		if !column.Schema.Nullable() {
			input.Properties[i].Schema = &spec.Schema{AnyOf: []*spec.Schema{column.Schema, {Type: "null"}}}
		}
	}
	return &input
}

func formSchema(v *spec.Version, described spec.Typed, w schemaWriter) object {
	fields := slices.Clone(described.Inputs.Properties)
	for i, info := range v.Inputs {
		// A tensor's field is one element, which is text only if the signature says so.
		if v.Typed == nil && info.Datatype == tensor.Bytes {
			fields[i].Schema = spec.SchemaOf(tensor.Info{Datatype: tensor.Bytes, ContentType: cmp.Or(info.ContentType, spec.ContentAny)})
		}
	}
	form := object{"type": "object", "properties": ordered(fields, w.field)}
	if len(described.Inputs.Required) > 0 {
		form["required"] = described.Inputs.Required
	}
	return form
}

func answerSchema(outputs object) object {
	return object{"type": "object", "required": []string{"model", "version", "outputs"}, "properties": object{
		"model":   object{"type": "string"},
		"version": object{"type": "integer"},
		"outputs": outputs,
		"members": object{"type": "object", "additionalProperties": object{"type": "array", "items": object{"type": "string"}}},
		"timings": object{"type": "array", "items": schemaRef("Timing")},
	}}
}
