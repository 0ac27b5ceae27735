package codec_test

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

type decodeForeign func(body []byte) (codec.Foreign, error)

func versionOf(inputs []tensor.Info, outputs ...tensor.Info) *spec.Version {
	return &spec.Version{Model: "m", Inputs: inputs, Outputs: outputs}
}

func textInputs(names ...string) (infos []tensor.Info) {
	for _, name := range names {
		infos = append(infos, input(name, tensor.Bytes, -1))
	}
	return infos
}

func anEmbedder() *spec.Version {
	return versionOf(textInputs("text"), input("v", tensor.FP32, -1, -1))
}

func aReranker() *spec.Version {
	return versionOf(textInputs("query", "document"), input("score", tensor.FP32, -1, 1))
}

func aTranscriber() *spec.Version {
	return versionOf(textInputs("audio"), textInputs("text", "segments")...)
}

func fitForeign(decode decodeForeign, body string, v *spec.Version) (codec.Foreign, codec.Call, error) {
	request, err := decode([]byte(body))
	if err != nil {
		return nil, codec.Call{}, err
	}
	call, err := request.Call(codec.Callee{Version: v, Reserve: func(bytes int64) error {
		if bytes > 1<<20 {
			return infer.Errorf(infer.TooLarge, "no room")
		}
		return nil
	}})
	return request, call, err
}

func foreignAnswer(t *testing.T, decode decodeForeign, body string, v *spec.Version, outputs ...tensor.Tensor) string {
	t.Helper()
	request, _, err := fitForeign(decode, body, v)
	require.NoError(t, err)
	answer, _, err := request.Answer(nil, infer.Reply{Outputs: outputs, Report: &infer.Report{Usage: infer.Usage{InputTokens: 7}}})
	require.NoError(t, err)
	return string(answer)
}

// decodeAudioForm reads fields that are written as name=value, one on each line.
func decodeAudioForm(fields []byte) (codec.Foreign, error) {
	var form strings.Builder
	for field := range strings.SplitSeq(string(fields), "\n") {
		name, value, _ := strings.Cut(field, "=")
		form.WriteString("--b\r\nContent-Disposition: form-data; name=\"" + name + "\"; filename=\"a.wav\"\r\n\r\n" + value + "\r\n")
	}
	return codec.DecodeTranscription("multipart/form-data; boundary=b", []byte(form.String()+"--b--\r\n"))
}

func TestWhichModelsFit(t *testing.T) {
	text, pair, vector := textInputs("text"), textInputs("query", "document"), input("v", tensor.FP32, -1, 2)
	image := tensor.Info{Name: "image", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}, ContentType: "image/png"}
	classifier := versionOf(text, input("prediction", tensor.Int64, -1), input("probabilities", tensor.FP64, -1, 2))
	classifier.Typed = spec.NewTyped(classifier.Inputs, classifier.Outputs)
	for want, err := range map[string]error{
		"of text":                 codec.CheckEmbeds(versionOf([]tensor.Info{image}, vector)),
		"just one input":          codec.CheckEmbeds(versionOf(pair, vector)),
		"it has 0 outputs":        codec.CheckEmbeds(versionOf(text, input("ids", tensor.Int64, -1, -1))),
		"it has 2 outputs":        codec.CheckEmbeds(versionOf(text, vector, input("w", tensor.FP32, -1, -1))),
		"streams":                 codec.CheckEmbeds(&spec.Version{Streaming: true}),
		"several outputs":         codec.CheckEmbeds(classifier),
		`inputs are "a", "b"`:     codec.CheckReranks(versionOf(textInputs("a", "b"), input("score", tensor.FP32, -1))),
		`outputs are "distance"`:  codec.CheckReranks(versionOf(pair, input("distance", tensor.FP32, -1))),
		`outputs are "logits"`:    codec.CheckReranks(versionOf(pair, input("logits", tensor.FP32, -1, 2))),
		`just the input "audio"`:  codec.CheckTranscribes(versionOf([]tensor.Info{image}, text...)),
		`its outputs are "genre"`: codec.CheckTranscribes(versionOf(textInputs("audio"), textInputs("genre")...)),
	} {
		requireError(t, err, infer.InvalidInput, want)
	}
}

func TestEmbeddings(t *testing.T) {
	const body = `{"input": ["a", ""], "model": "m", "encoding_format": "base64", "dimensions": null}`
	v := versionOf([]tensor.Info{input("text", tensor.Bytes, -1, 1)}, input("v", tensor.FP16, -1, 1))
	request, call, err := fitForeign(codec.DecodeEmbeddings, body, v)
	require.NoError(t, err)
	requireInputs(t, call, texts("text", tensor.Shape{2, 1}, "a", ""))
	require.JSONEq(t, `{"object": "list", "model": "m", "usage": {"prompt_tokens": 7, "total_tokens": 7}, "data": [
		{"object": "embedding", "index": 0, "embedding": "AACAPw=="}, {"object": "embedding", "index": 1, "embedding": "AAAAQA=="}]}`,
		foreignAnswer(t, codec.DecodeEmbeddings, body, v, tensor.FromFloat64s("v", tensor.FP16, tensor.Shape{2, 1}, []float64{1, 2})))
	_, _, err = request.Answer(nil, infer.Reply{Outputs: []tensor.Tensor{floats("v", tensor.Shape{1, 1}, 1)}})
	requireError(t, err, infer.ModelFailed, "not one vector for each of 2 texts")

	vectors := floats("v", tensor.Shape{2, 2}, 3, 4, 0, 0)
	require.Equal(t, "[[0.6,0.8],[0,0]]", foreignAnswer(t, codec.DecodeTEIEmbed, `{"inputs": ["a", "b"]}`, anEmbedder(), vectors))
	require.Equal(t, "[[3,4],[0,0]]", foreignAnswer(t, codec.DecodeTEIEmbed, `{"inputs": ["a", "b"], "normalize": false}`, anEmbedder(), vectors))
}

func TestRankingIsBestFirstAndStable(t *testing.T) {
	scores := floats("score", tensor.Shape{4, 1}, float32(math.NaN()), 0.1, 0.9, 0.1)
	require.JSONEq(t, `[{"index": 2, "score": 0.9}, {"index": 1, "score": 0.1}, {"index": 3, "score": 0.1}, {"index": 0, "score": null}]`,
		foreignAnswer(t, codec.DecodeTEIRerank, `{"query": "", "texts": ["a", "b", "c", "d"]}`, aReranker(), scores))
}

func TestOptionsReachTheModelAsInputsOrParameters(t *testing.T) {
	v := anEmbedder()
	v.Inputs = append(v.Inputs, tensor.Info{Name: "prompt_name", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}, Optional: true})
	v.Parameters = `{"truncate":true}`
	_, call, err := fitForeign(codec.DecodeTEIEmbed, `{"inputs": ["a", "b"], "prompt_name": "query", "truncate": false, "truncation_direction": "Right"}`, v)
	require.NoError(t, err)
	requireInputs(t, call, texts("text", tensor.Shape{2}, "a", "b"), texts("prompt_name", tensor.Shape{2}, "query", "query"))
	require.Equal(t, infer.Parameters(`{"truncate":false}`), call.Parameters)

	v = aReranker()
	v.Parameters = `{"max_length":3}`
	_, _, err = fitForeign(codec.DecodeRerank, `{"model": "m", "query": "q", "documents": ["a long one"], "max_tokens_per_doc": 3}`, v)
	require.NoError(t, err, "the model reads no more than that")
}

func TestBadForeignRequests(t *testing.T) {
	const rank, audio = `{"model": "m", "query": "q", "documents": ["a long one"], `, "model=m\nfile=RIFF\n"
	for _, api := range []struct {
		decode decodeForeign
		v      *spec.Version
		bodies map[string]string
	}{
		{codec.DecodeEmbeddings, anEmbedder(), map[string]string{
			``:                                   "the body is empty",
			`{"input": "a"}`:                     `no "model"`,
			`{"model": "m", "input": []}`:        "no text",
			`{"model": "m", "input": [1, 2]}`:    "token ids",
			`{"model": "m", "input": ["a", {}]}`: "must be a string, not {}",
			`{"encoding_format": "int8"}`:        `use "float" or "base64"`,
			`{"dimensions": 0}`:                  "leave it out",
		}},
		{codec.DecodeTEIEmbed, anEmbedder(), map[string]string{
			`{"inputs": "a", "truncate": false}`:              `does not take "truncate"`,
			`{"inputs": "a", "truncation_direction": "Left"}`: `does not take "truncation_direction"`,
			`{"inputs": "a", "prompt_name": "query"}`:         `does not take "prompt_name"`,
			`{"inputs": "a", "normalize": 1}`:                 "true or false",
		}},
		{codec.DecodeRerank, aReranker(), map[string]string{
			`{"model": "m", "documents": ["a"]}`:                       `no "query"`,
			`{"model": "m", "query": "q", "documents": "a"}`:           "an array of texts",
			`{"model": "m", "query": "q", "documents": [{"id": "a"}]}`: `document 0 has no "text"`,
			rank + `"raw_scores": true}`:                               `does not take "raw_scores"`,
			rank + `"max_tokens_per_doc": 3}`:                          `does not take "max_tokens_per_doc"`,
			rank + `"rank_fields": ["title"]}`:                         `"rank_fields" is not supported`,
			rank + `"max_chunks_per_doc": 2}`:                          `"max_chunks_per_doc" is not supported`,
		}},
		{decodeAudioForm, aTranscriber(), map[string]string{
			"model=m\nfile=":                         `no "file"`,
			audio + "file=RIFF":                      `"file" twice`,
			audio + "language=de":                    `does not take "language"`,
			audio + "temperature=NaN":                "from 0 to 1",
			audio + "response_format=diarized_json":  "use one of json",
			audio + "stream=true":                    `"stream" is not supported`,
			audio + "timestamp_granularities[]=word": "needs the",
		}},
		{codec.DecodeInstances, aReranker(), map[string]string{
			`{}`:                          `no "instances"`,
			`{"inputs": {"query": []}}`:   "must be an array",
			`{"instances": [["a", "b"]]}`: "must be an object",
		}},
	} {
		for body, want := range api.bodies {
			_, _, err := fitForeign(api.decode, body, api.v)
			requireError(t, err, infer.InvalidInput, want)
		}
	}
	huge := `{"query": "` + strings.Repeat("q", 1<<11) + `", "texts": [""` + strings.Repeat(`,""`, 1<<10) + `]}`
	_, _, err := fitForeign(codec.DecodeTEIRerank, huge, aReranker())
	requireError(t, err, infer.TooLarge, "no room")
}

func TestSubtitles(t *testing.T) {
	outputs := []tensor.Tensor{texts("text", tensor.Shape{1}, "a"), texts("segments", tensor.Shape{1}, `[{"start": 59.9996, "end": 3601.5, "text": " a\n\n<b> "}]`)}
	require.Equal(t, "1\n00:01:00,000 --> 01:00:01,500\na <b>\n\n", foreignAnswer(t, decodeAudioForm, "model=m\nfile=x\nresponse_format=srt", aTranscriber(), outputs...))
	require.Equal(t, "WEBVTT\n\n00:01:00.000 --> 01:00:01.500\na &lt;b&gt;\n\n", foreignAnswer(t, decodeAudioForm, "model=m\nfile=x\nresponse_format=vtt", aTranscriber(), outputs...))
}

func TestInstancesOfATableGoByPosition(t *testing.T) {
	v := versionOf([]tensor.Info{input("age", tensor.FP32, -1), input("size", tensor.FP32, -1)}, input("prediction", tensor.FP32, -1), input("probabilities", tensor.FP32, -1, 1))
	v.Typed = spec.NewTyped(v.Inputs, v.Outputs)
	v.Typed.Table = true
	const body = `{"instances": [[1, 2], {"size": 4, "age": 3}]}`
	_, call, err := fitForeign(codec.DecodeInstances, body, v)
	require.NoError(t, err)
	requireInputs(t, call, floats("age", tensor.Shape{2}, 1, 3), floats("size", tensor.Shape{2}, 2, 4))
	require.JSONEq(t, `{"predictions": [5, 6]}`, foreignAnswer(t, codec.DecodeInstances, body, v, floats("prediction", tensor.Shape{2}, 5, 6)))
	_, _, err = fitForeign(codec.DecodeInstances, `{"instances": [[1]]}`, v)
	requireError(t, err, infer.InvalidInput, `in the order "age", "size"`)
}

func TestVectorsAreShortenedForAModelThatAllowsIt(t *testing.T) {
	v := versionOf(textInputs("text"), input("v", tensor.FP32, -1, 3))
	const openAI = `{"model": "m", "input": ["a", "b"], "dimensions": 2}`
	_, _, err := fitForeign(codec.DecodeEmbeddings, openAI, v)
	require.ErrorContains(t, err, "are not shortened")

	v.Parameters = infer.Parameters(`{"dimensions":3}`)
	vectors := tensor.FromFloat64s("v", tensor.FP32, tensor.Shape{2, 3}, []float64{3, 4, 9, 0, 2, 9})
	answer := foreignAnswer(t, codec.DecodeEmbeddings, openAI, v, vectors)
	require.Contains(t, answer, `"embedding":[0.6,0.8]`)
	require.JSONEq(t, `[[0.6,0.8],[0,1]]`, foreignAnswer(t, codec.DecodeTEIEmbed, `{"inputs": ["a", "b"], "dimensions": 2}`, v, vectors))
	require.JSONEq(t, `[[3,4],[0,2]]`, foreignAnswer(t, codec.DecodeTEIEmbed, `{"inputs": ["a", "b"], "dimensions": 2, "normalize": false}`, v, vectors))
	_, _, err = fitForeign(codec.DecodeTEIEmbed, `{"inputs": "a", "dimensions": 4}`, v)
	require.ErrorContains(t, err, "have 3")
}

func FuzzForeign(f *testing.F) {
	f.Add(`{"model": "m", "input": ["a", "\u00e9"], "inputs": "a", "encoding_format": "base64", "dimensions": 1, "user": {}}`)
	f.Add(`{"model": "m", "query": "q", "documents": ["a", {"text": "b"}], "texts": ["a"], "top_n": 1, "return_documents": true}`)
	f.Add(`{"instances": ["a", {"text": "b"}, {"b64": "AA=="}], "parameters": {"k": 1}}`)
	f.Add("model=m\nfile=RIFF\nresponse_format=verbose_json\ntemperature=0")
	f.Fuzz(func(t *testing.T, body string) {
		for v, decode := range map[*spec.Version]decodeForeign{
			anEmbedder(): codec.DecodeEmbeddings, anEmbedder(): codec.DecodeTEIEmbed, anEmbedder(): codec.DecodeInstances,
			aReranker(): codec.DecodeRerank, aReranker(): codec.DecodeTEIRerank, aTranscriber(): decodeAudioForm,
		} {
			request, call, err := fitForeign(decode, body, v)
			if requireSound(t, call, err); err != nil || len(call.Inputs) == 0 {
				continue
			}
			rows := call.Inputs[0].Rows()
			outputs := []tensor.Tensor{floats(v.Outputs[0].Name, tensor.Shape{rows, 1}, make([]float32, rows)...)}
			if v.Outputs[0].Datatype == tensor.Bytes {
				outputs = []tensor.Tensor{texts("text", tensor.Shape{1}, "a")}
			}
			answer, contentType, err := request.Answer(nil, infer.Reply{Outputs: outputs})
			require.True(t, err != nil || contentType != codec.JSONType || json.Valid(answer), "%s", answer)
		}
	})
}
