package httpapi

import (
	"net/http"

	"github.com/go-chi/chi/v5"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inventory"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func (a *api) inventory() inventory.Inventory { return inventory.New(a.Catalog, a.mesh) }

func (a *api) modelConfig(w http.ResponseWriter, r *http.Request) error {
	config, err := a.inventory().Config(r.Context(), chi.URLParam(r, "name"), chi.URLParam(r, "version"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, messageJSON(config.ProtoReflect()))
}

func (a *api) modelStatistics(w http.ResponseWriter, r *http.Request) error {
	statistics, err := a.inventory().Statistics(r.Context(), chi.URLParam(r, "name"), chi.URLParam(r, "version"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, messageJSON(statistics.ProtoReflect()))
}

func (a *api) repositoryIndex(w http.ResponseWriter, r *http.Request, b *buffer) error {
	onlyReady, err := codec.DecodeIndex(b.bytes)
	if err != nil {
		return err
	}
	index := []any{}
	for _, entry := range a.inventory().Index(r.Context(), onlyReady) {
		index = append(index, messageJSON(entry.ProtoReflect()))
	}
	return writeJSON(w, http.StatusOK, index)
}

func (a *api) loadModel(w http.ResponseWriter, r *http.Request, b *buffer) error {
	parameters, err := a.loadParameters(b)
	if err != nil {
		return err
	}
	return answerDone(w, a.inventory().Load(r.Context(), chi.URLParam(r, "name"), parameters, a.options.Stopping))
}

func (a *api) unloadModel(w http.ResponseWriter, r *http.Request, b *buffer) error {
	parameters, err := a.loadParameters(b)
	if err != nil {
		return err
	}
	return answerDone(w, a.inventory().Unload(r.Context(), chi.URLParam(r, "name"), parameters))
}

func (a *api) loadParameters(b *buffer) (map[string]any, error) {
	if a.options.Locked {
		return nil, inventory.ErrLocked
	}
	return codec.DecodeLoad(b.bytes)
}

// answerDone answers a request that has no result, unless it has failed.
func answerDone(w http.ResponseWriter, err error) error {
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, struct{}{})
}

// messageJSON gives a message the form that Triton's HTTP clients read, which protojson has no options for: 64-bit
// integers are bare numbers, zeros and empty lists are written, and a message that is not set has no key.
func messageJSON(message protoreflect.Message) map[string]any {
	object, fields := map[string]any{}, message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch name, value := field.TextName(), message.Get(field); {
		case field.IsMap():
			entries := map[string]any{}
			for key, entry := range value.Map().Range {
				entries[key.String()] = valueJSON(field.MapValue(), entry)
			}
			object[name] = entries
		case field.IsList():
			items := make([]any, value.List().Len())
			for j := range items {
				items[j] = valueJSON(field, value.List().Get(j))
			}
			object[name] = items
		case !field.HasPresence() || message.Has(field):
			object[name] = valueJSON(field, value)
		}
	}
	return object
}

func valueJSON(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return messageJSON(value.Message())
	case protoreflect.EnumKind:
		return field.Enum().Values().ByNumber(value.Enum()).Name()
	default:
		return value.Interface()
	}
}
