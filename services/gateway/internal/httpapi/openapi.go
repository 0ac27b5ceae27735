package httpapi

import (
	_ "embed"
	"encoding"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

//go:embed openapi.yaml
var openAPISource []byte

var pathParameter = regexp.MustCompile(`\{(\w+)\}`)

type object = map[string]any

type openAPIDocument struct {
	OpenAPI  string   `json:"openapi"`
	Info     object   `json:"info"`
	Tags     []object `json:"tags"`
	Security []object `json:"security"`
	// Paths has the operations by path and method.
	Paths      map[string]map[string]object `json:"paths"`
	Components map[string]object            `json:"components"`
}

// openAPI gives anyone the general routes. A caller who may call the models gets theirs too, or with ?model= only one's.
func (a *api) openAPI() handler {
	build := sync.OnceValues(buildOpenAPI)
	withModels := a.requiring(auth.Client, "GET /openapi.json", func(w http.ResponseWriter, r *http.Request) error {
		general, _ := build() // It has succeeded by now.
		return a.describeModels(w, r, general)
	})
	return func(w http.ResponseWriter, r *http.Request) error {
		general, err := build()
		if err != nil {
			return err
		}
		w.Header().Set("Cache-Control", "no-store")
		showsKey := strings.HasPrefix(strings.ToLower(r.Header.Get("Authorization")), "bearer ")
		if a.options.Keys == nil || showsKey || r.URL.Query().Has("model") {
			return withModels(w, r)
		}
		return writeJSON(w, http.StatusOK, general)
	}
}

// describeModels describes each model by its highest default version, unless the query names another.
func (a *api) describeModels(w http.ResponseWriter, r *http.Request, general openAPIDocument) error {
	query := r.URL.Query()
	if query.Has("model") {
		_, versions, err := a.inventory().Addressed(r.Context(), query.Get("model"), query.Get("version"))
		if err != nil {
			return err
		}
		return writeJSON(w, http.StatusOK, general.ofModel(versions[len(versions)-1]))
	}
	if query.Has("version") {
		return infer.Errorf(infer.InvalidInput, "version picks one of a model's versions, so give model too")
	}
	var versions []*spec.Version
	for _, model := range a.Catalog.Visible(r.Context()) {
		defaults := model.Defaults()
		versions = append(versions, defaults[len(defaults)-1])
	}
	return writeJSON(w, http.StatusOK, general.withModels(versions))
}

func buildOpenAPI() (document openAPIDocument, err error) {
	if err := yaml.Unmarshal(openAPISource, &document); err != nil {
		return document, fmt.Errorf("reading openapi.yaml: %w", err)
	}
	document.Info["version"] = wire.Release
	paths := map[string]map[string]object{}
	for path, operations := range document.Paths {
		paths[path] = completed(path, operations, "")
		if rest, ok := strings.CutPrefix(path, modelPath); ok {
			paths[versionPath+rest] = completed(versionPath+rest, operations, "OfVersion")
		}
	}
	document.Paths = paths
	maps.Copy(document.Components["schemas"], reflectedSchemas())
	return document, nil
}

// completed returns copies of a path's operations, with the parameters in the path and the answer for errors.
func completed(path string, operations map[string]object, idSuffix string) map[string]object {
	failure := errorSchema(path)
	copies := map[string]object{}
	for method, written := range operations {
		parameters := []any{}
		for _, match := range pathParameter.FindAllStringSubmatch(path, -1) {
			parameters = append(parameters, object{"name": match[1], "in": "path", "required": true, "schema": object{"type": "string"}})
		}
		others, _ := written["parameters"].([]any)
		responses := object{"default": object{"$ref": "#/components/responses/" + failure}}
		successes, _ := written["responses"].(object)
		maps.Copy(responses, successes)

		operation := maps.Clone(written)
		operation["operationId"] = fmt.Sprint(written["operationId"], idSuffix)
		operation["parameters"], operation["responses"] = append(parameters, others...), responses
		copies[method] = operation
	}
	return copies
}

// reflectedSchemas describes the answers that are Go values written by encoding/json, so that they cannot fall behind.
func reflectedSchemas() object {
	under := func(key string, value any) object {
		return object{"type": "object", "required": []string{key}, "properties": object{key: schemaOf(reflect.TypeOf(value))}}
	}
	return object{
		"Error":         schemaOf(reflect.TypeFor[infer.Error]()),
		"Timing":        schemaOf(reflect.TypeFor[infer.Timing]()),
		"Task":          schemaOf(reflect.TypeFor[task.Status]()),
		"TaskPage":      schemaOf(reflect.TypeFor[task.Page]()),
		"Retries":       schemaOf(reflect.TypeFor[task.Retries]()),
		"Dashboard":     schemaOf(reflect.TypeFor[polled]()),
		"ModelMetadata": schemaOf(reflect.TypeFor[modelMetadata]()),
		"OpenAIModel":   schemaOf(reflect.TypeFor[openAIModel]()),
		"V1Model":       schemaOf(reflect.TypeFor[v1Model]()),
		"StoredFile":    schemaOf(reflect.TypeFor[fileObject]()),
		"FilePage":      schemaOf(reflect.TypeFor[listPage[fileObject]]()),
		"Batch":         schemaOf(reflect.TypeFor[batchObject]()),
		"BatchPage":     schemaOf(reflect.TypeFor[listPage[batchObject]]()),
		"Models":        under("models", []modelListing{}),
		"Queues":        schemaOf(reflect.TypeFor[monitor.Survey]()),
		"Replicas":      under("replicas", []status.Report{}),
		"Shadow":        schemaOf(reflect.TypeFor[status.ShadowReport]()),
		"GPUs":          under("gpus", []status.GPU{}),
		"History":       under("models", map[string]monitor.History{}),
	}
}

func schemaOf(t reflect.Type) object {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Pointer:
		schema := schemaOf(t.Elem())
		schema["nullable"] = true
		return schema
	case t == reflect.TypeFor[time.Time]():
		return object{"type": "string", "format": "date-time"}
	case t.Kind() == reflect.String || t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return object{"type": "string"}
	case t.Kind() == reflect.Bool:
		return object{"type": "boolean"}
	case zero.CanInt() || zero.CanUint():
		return object{"type": "integer", "format": "int64"}
	case zero.CanFloat():
		return object{"type": "number"}
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		return object{"type": "array", "nullable": true, "items": schemaOf(t.Elem())}
	case t.Kind() == reflect.Map:
		return object{"type": "object", "nullable": true, "additionalProperties": schemaOf(t.Elem())}
	case t.Kind() == reflect.Struct:
		return structSchema(t)
	default:
		return object{}
	}
}

func structSchema(t reflect.Type) object {
	properties, required := object{}, []string{}
	for _, field := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" { // Of the fields that are written, only embedded structs have no tag.
			continue
		}
		properties[name] = schemaOf(field.Type)
		if !strings.Contains(options, "omit") {
			required = append(required, name)
		}
	}
	schema := object{"type": "object", "properties": properties}
	if len(required) > 0 {
		schema["required"] = required
	}
	return schema
}
