package codec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"mime"
	"mime/multipart"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const textType = "text/plain; charset=utf-8"

var (
	transcriptFormats = []string{"json", "text", "verbose_json", "srt", "vtt"}
	audioSuffix       = regexp.MustCompile(`^\.[A-Za-z0-9]{1,8}$`)
)

// transcription is a request of OpenAI's /v1/audio/transcriptions. The recording reaches the model as it was uploaded.
type transcription struct {
	model, format string
	audio         []byte
	// suffix is that of the file's name, by which some decoders tell its format.
	suffix          string
	options         []option
	segments, words bool

	transcriber transcriber
	callee      string
}

// DecodeTranscription reads the form. An empty field stands for an absent one, and unknown fields are ignored.
func DecodeTranscription(contentType string, body []byte) (Foreign, error) {
	t := &transcription{}
	media, parameters, err := mime.ParseMediaType(contentType)
	if err != nil || media != formData || parameters["boundary"] == "" {
		return t, invalid("the body must be a multipart form, as from curl -F model=NAME -F file=@speech.wav")
	}
	var fault error // The form is read to its end, since the model's name may come last.
	seen := map[string]bool{}
	for reader := multipart.NewReader(bytes.NewReader(body), parameters["boundary"]); ; {
		part, err := reader.NextPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF means that the form was cut short.
			break
		}
		var content []byte
		if err == nil {
			content, err = io.ReadAll(part)
		}
		if err != nil {
			return t, invalid("the multipart form cannot be read: %s", clip([]byte(err.Error())))
		}
		if len(content) > 0 {
			fault = cmp.Or(fault, t.readField(part, content, seen))
		}
	}
	return t, cmp.Or(checkClosed(body, parameters["boundary"]), fault, t.check())
}

func (t *transcription) Model() string { return t.model }

func (t *transcription) readField(part *multipart.Part, content []byte, seen map[string]bool) error {
	name := strings.TrimSuffix(part.FormName(), "[]")
	if slices.Contains([]string{"file", "model", "response_format", "language", "prompt", "temperature"}, name) {
		if seen[name] {
			return invalid("the form has %q twice; give it once", name)
		}
		seen[name] = true
	}
	if name == "file" {
		if part.FileName() == "" && len(content) < 1<<8 {
			return invalid(`"file" is the text %q, and no upload; with curl, write -F file=@speech.wav`, clip(content))
		}
		t.audio, t.suffix = content, audioSuffix.FindString(path.Ext(part.FileName()))
		return nil
	}
	switch value := string(content); name {
	case "model":
		t.model = value
	case "response_format":
		t.format = value
	case "language", "prompt":
		t.options = append(t.options, option{name: name, value: value})
	case "temperature":
		temperature, err := strconv.ParseFloat(value, 64)
		if err != nil || !(temperature >= 0 && temperature <= 1) {
			return invalid(`"temperature" is %q; it must be a number from 0 to 1`, clip(content))
		}
		t.options = append(t.options, option{name, temperature, temperature == 0})
	case "timestamp_granularities":
		if value != "segment" && value != "word" {
			return invalid(`"timestamp_granularities" has %q; use "segment" or "word"`, clip(content))
		}
		t.segments, t.words = t.segments || value == "segment", t.words || value == "word"
	case "stream":
		if !strings.EqualFold(value, "false") {
			return invalid(`"stream" is not supported; leave it out, or call predict with Accept: text/event-stream`)
		}
	case "include", "keywords", "languages", "known_speaker_names", "known_speaker_references":
		return invalid("%q is not supported; leave it out", name)
	}
	return nil
}

func (t *transcription) check() error {
	t.format = cmp.Or(t.format, "json")
	switch {
	case t.model == "":
		return invalid(`the form has no "model"; GET /v1/models lists them`)
	case t.audio == nil:
		return invalid(`the form has no "file", or it is empty; with curl, write -F file=@speech.wav`)
	case !slices.Contains(transcriptFormats, t.format):
		return invalid(`"response_format" is %q; use one of %s`, clip([]byte(t.format)), strings.Join(transcriptFormats, ", "))
	case (t.segments || t.words) && t.format != "verbose_json":
		return invalid(`"timestamp_granularities" needs the "response_format" verbose_json`)
	default:
		return nil
	}
}

func (t *transcription) Call(callee Callee) (call Call, err error) {
	t.callee = callee.Model
	t.transcriber, err = newTranscriber(callee.Version)
	if err != nil {
		return Call{}, err
	}
	has := func(name string) bool { return slices.Contains(tensor.NameList(callee.Outputs), name) }
	subtitles := t.format == "srt" || t.format == "vtt"
	switch {
	case subtitles && !has("segments"):
		return Call{}, invalid(`"response_format" is %s, but model %q has no output "segments" to take the times from`, t.format, callee.Model)
	case t.segments && !has("segments"), t.words && !has("words"):
		return Call{}, invalid(`model %q has no output "segments" or "words" for the "timestamp_granularities" that were asked for`, callee.Model)
	}
	options := slices.Clip(t.options)
	if subtitles || t.format == "verbose_json" {
		options = append(options, option{"timestamps", true, true})
	}
	if t.words {
		options = append(options, option{"word_timestamps", true, true})
	}
	audio := fileTensor(&t.transcriber.audio, t.audio)
	if callee.Typed != nil && callee.Runtime == spec.RuntimePython {
		audio.Data = tensor.AppendCell(audio.Data[:0], tensor.Cell{Label: t.suffix, Data: t.audio})
	}
	return callee.call([]tensor.Tensor{audio}, options)
}

// transcript is the answer in JSON. A part that the model does not give is left out, and never made up.
type transcript struct {
	Task     string           `json:"task,omitempty"`
	Text     string           `json:"text"`
	Language string           `json:"language,omitempty"`
	Duration *float64         `json:"duration,omitempty"`
	Segments []map[string]any `json:"segments,omitzero"`
	Words    []map[string]any `json:"words,omitzero"`
	Usage    map[string]any   `json:"usage,omitempty"`
}

func (t *transcription) Answer(buf []byte, reply infer.Reply) ([]byte, string, error) {
	outputs := tensor.Unbox(reply.Outputs)
	text, ok := onlyText(outputs, t.transcriber.text)
	if !ok {
		return buf, "", infer.Errorf(infer.ModelFailed, "model %q did not give one text in output %q", t.callee, t.transcriber.text)
	}
	answer := transcript{Text: text}
	if duration, _ := tensor.Find(outputs, "duration"); (duration.Datatype.IsFloat() || duration.Datatype.IsInteger()) && duration.Shape.Elements() == 1 {
		if seconds := duration.Decimals()[0]; seconds >= 0 && !math.IsInf(seconds, 0) {
			answer.Duration, answer.Usage = &seconds, map[string]any{"type": "duration", "seconds": seconds}
		}
	}
	var err error
	switch t.format {
	case "text":
		return append(append(buf, text...), '\n'), textType, nil
	case "json":
		answer.Duration = nil
	case "verbose_json":
		err = t.addDetails(&answer, outputs)
	default:
		answer.Segments, err = t.spans(outputs, "segments", "text")
		if err == nil && answer.Segments == nil {
			err = infer.Errorf(infer.ModelFailed, `model %q gave no "segments"`, t.callee)
		}
		return appendSubtitles(buf, answer.Segments, t.format == "vtt"), textType, err
	}
	if err != nil {
		return buf, "", err
	}
	encoded, err := json.Marshal(answer)
	return append(buf, encoded...), JSONType, err
}

func (t *transcription) addDetails(answer *transcript, outputs []tensor.Tensor) (err error) {
	answer.Task = "transcribe"
	answer.Language, _ = onlyText(outputs, "language")
	answer.Segments, err = t.spans(outputs, "segments", "text")
	for i, segment := range answer.Segments {
		segment["id"] = i
	}
	if err == nil && t.words {
		answer.Words, err = t.spans(outputs, "words", "word")
	}
	return err
}

func onlyText(outputs []tensor.Tensor, name string) (string, bool) {
	output, _ := tensor.Find(outputs, name)
	if output.Datatype != tensor.Bytes || output.Shape.Elements() != 1 {
		return "", false
	}
	return string(output.Elements()[0]), true
}

// spans reads an output that lists pieces of text with their times. It is nil if the model gave none.
func (t *transcription) spans(outputs []tensor.Tensor, name, textKey string) (spans []map[string]any, err error) {
	if _, given := tensor.Find(outputs, name); !given {
		return nil, nil
	}
	text, _ := onlyText(outputs, name)
	malformed := func(span map[string]any) bool {
		start, hasStart := span["start"].(float64)
		end, hasEnd := span["end"].(float64)
		_, hasText := span[textKey].(string)
		return !hasStart || !hasEnd || !hasText || start < 0 || end < start
	}
	if json.Unmarshal([]byte(text), &spans) != nil || slices.ContainsFunc(spans, malformed) {
		return nil, infer.Errorf(infer.ModelFailed, `model %q must give output %q as a JSON list of {"start": seconds, "end": seconds, %q: text}`,
			t.callee, name, textKey)
	}
	return spans, nil
}

// appendSubtitles writes SubRip or WebVTT. In both, an empty line ends a cue, so a segment's text becomes one line.
func appendSubtitles(buf []byte, segments []map[string]any, vtt bool) []byte {
	point, escape := ",", strings.NewReplacer("-->", "->")
	if vtt {
		point, escape = ".", strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
		buf = append(buf, "WEBVTT\n\n"...)
	}
	clock := func(seconds any) string {
		ms := int64(math.Round(seconds.(float64) * 1000))
		return fmt.Sprintf("%02d:%02d:%02d%s%03d", ms/3_600_000, ms/60_000%60, ms/1000%60, point, ms%1000)
	}
	for i, segment := range segments {
		if !vtt {
			buf = fmt.Appendf(buf, "%d\n", i+1)
		}
		line := strings.Join(strings.Fields(segment["text"].(string)), " ")
		buf = fmt.Appendf(buf, "%s --> %s\n%s\n\n", clock(segment["start"]), clock(segment["end"]), escape.Replace(line))
	}
	return buf
}
