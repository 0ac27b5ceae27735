package engine

import (
	"encoding/json"
	"slices"
	"strings"
)

// An engine acts on a body with the rights of the replica: it fetches URLs, opens paths, connects to peers and renders templates.
// The guard refuses what would let a caller use those. It goes by the keys that the engines read, at any depth and in any letter case.
var (
	// hostKeys name code, a file or another server.
	hostKeys = []string{
		"chat_template", "generation_config", "custom_logit_processor", "logits_processors", "lora_path", "trust_remote_code",
		"kv_transfer_params", "ec_transfer_params", "bootstrap_host", "mcp_servers", "server_url",
	}
	// mediaKeys have a URL, or for some engines a path, of something to read.
	mediaKeys = []string{
		"url", "path", "image", "audio", "video", "input_audio", "input_image", "input_video",
		"image_url", "audio_url", "video_url", "file_url", "image_data", "audio_data", "video_data",
	}
	// ownKeys are fields in which the caller chooses the keys, as in a schema. Engines only show those to the model.
	ownKeys = []string{"functions", "response_format", "json_schema", "structured_outputs", "guided_json", "text", "output_config", "output_format", "metadata"}
	// quotedKeys are the same within a message or a tool.
	quotedKeys = []string{"tool_calls", "function_call", "function", "parameters", "input_schema", "input_examples", "annotations", "citations", "action"}
)

// guard checks a request's fields.
func (s *settings) guard(body fields) error {
	for key, text := range body {
		if slices.Contains(ownKeys, key) {
			continue
		}
		var value any
		if err := json.Unmarshal(text, &value); err != nil {
			return invalid("%.64q cannot be read: %v", key, err)
		}
		if err := s.guardValue(strings.ToLower(key), value); err != nil {
			return err
		}
	}
	return nil
}

func (s *settings) guardValue(key string, value any) error {
	if value != nil && key == "input_audio" && s.TextOnly {
		return s.guardText(key, "")
	}
	if value != nil && slices.Contains(hostKeys, key) {
		return invalid("%q would act on the engine's host, so a request cannot have it; the model's `%s` can set up the engine instead", key, argsKey)
	}
	switch value := value.(type) {
	case string:
		return s.guardText(key, value)
	case []any:
		for _, item := range value {
			if err := s.guardValue(key, item); err != nil {
				return err
			}
		}
	case map[string]any:
		kind, _ := value["type"].(string)
		for inner, item := range value {
			quoted := slices.Contains(quotedKeys, inner) || inner == "input" && strings.HasSuffix(kind, "tool_use") || inner == "data" && kind == "text"
			if quoted {
				continue
			}
			if err := s.guardValue(strings.ToLower(inner), item); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *settings) guardText(key, text string) error {
	// `data` is base64, but some engines would also take a URL or a path there. Base64 has neither a colon nor a dot.
	if !slices.Contains(mediaKeys, key) && (key != "data" || !strings.ContainsAny(text, ":.")) {
		return nil
	}
	web := strings.HasPrefix(text, "https://") || strings.HasPrefix(text, "http://")
	switch {
	case s.TextOnly:
		return invalid("the request has %q, but the model reads only text", key)
	case strings.HasPrefix(text, "data:"), web && s.FetchURLs:
		return nil
	case web:
		return invalid("%q is a URL that the engine would fetch from inside its network; send the content as a data: URL, or set `%s: true` in the model's model.yaml", key, fetchKey)
	}
	return invalid("%q must be a data: URL, such as data:image/png;base64,...; an engine is never asked to open a file", key)
}
