package codec

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	rerankExample    = `{"model": "reranker", "query": "Who sleeps?", "documents": ["A cat sleeps.", "A dog barks."]}`
	teiRerankExample = `{"query": "Who sleeps?", "texts": ["A cat sleeps.", "A dog barks."]}`
)

// rerank is a request of Cohere's /v1/rerank or /v2/rerank, or of /rerank in Text Embeddings Inference.
type rerank struct {
	tei       bool
	model     string
	query     *string
	documents textList
	options   []option
	// topN and maxTokens are 0 for no limit.
	topN, maxTokens int
	echo            bool

	reranker reranker
	callee   string
}

// DecodeRerank reads a body of either version of Cohere's API, as DecodeEmbeddings does.
func DecodeRerank(body []byte) (Foreign, error) {
	r := &rerank{}
	return r, r.read(body, rerankExample, "documents",
		"top_n", "return_documents", "max_tokens_per_doc", "max_chunks_per_doc", "rank_fields", "relevant_spans")
}

// DecodeTEIRerank is DecodeRerank for /rerank.
func DecodeTEIRerank(body []byte) (Foreign, error) {
	r := &rerank{tei: true}
	return r, r.read(body, teiRerankExample, "texts", "return_text")
}

func (r *rerank) Model() string { return r.model }

func (r *rerank) read(body []byte, example, documentsKey string, ownKeys ...string) error {
	keys := slices.Concat(ownKeys, []string{"model", "query", documentsKey, "truncate", "truncation_direction", "raw_scores"})
	var seen keySet
	s := openBody(body, example)
	for i := 0; s.more('}', i); i++ {
		key := seen.next(s, keys...)
		if key == documentsKey {
			r.readDocuments(s, key)
		} else {
			r.readMember(s, key)
		}
	}
	switch err := closeBody(s); {
	case err != nil:
		r.model = namedModel(s.text)
		return err
	case r.model == "" && !r.tei:
		return errNoModel
	case r.query == nil:
		return invalid(`the body has no "query"; send one such as %s`, example)
	case r.documents.count == 0:
		return invalid(`the body has no text in %q; send one such as %s`, documentsKey, example)
	default:
		return nil
	}
}

func (r *rerank) readMember(s *scanner, key string) {
	switch field := strconv.Quote(key); key {
	case "model":
		r.model = string(s.stringField(field))
	case "query":
		r.query = new(string(s.stringField(field)))
	case "top_n":
		r.topN = s.count(field)
	case "max_tokens_per_doc":
		r.maxTokens = s.count(field)
	case "return_documents", "return_text":
		r.echo = s.switchField(key)
	case "truncate", "truncation_direction":
		r.options = readTruncation(s, key, r.options)
	case "raw_scores":
		raw := s.switchField(key)
		r.options = append(r.options, option{key, raw, !raw})
	case "max_chunks_per_doc":
		if s.count(field) > 1 {
			s.fail(invalid("%s is not supported, since a document is scored in one piece; split long ones yourself", field))
		}
	case "rank_fields":
		var fields []string
		err := json.Unmarshal(s.skip(), &fields)
		if err != nil || len(fields) > 0 && !slices.Equal(fields, []string{"text"}) {
			s.fail(invalid(`%s is not supported, since only "text" is ranked; join the fields into that`, field))
		}
	case "relevant_spans":
		s.fail(invalid("%s is not supported; leave it out", field))
	}
}

func (r *rerank) readDocuments(s *scanner, key string) {
	field := "each of " + strconv.Quote(key)
	s.opens('[', strconv.Quote(key), "an array of texts")
	for i := 0; s.more(']', i); i++ {
		if s.peek() != '{' {
			r.documents.add(s.stringField(field))
			continue
		}
		var seen keySet
		for j := 0; s.more('}', j); j++ {
			known := seen.next(s, "text")
			if known != "" {
				r.documents.add(s.stringField(`a document's "text"`))
			}
		}
		if r.documents.count <= i {
			s.fail(invalid(`document %d has no "text"`, i))
		}
	}
}

func (r *rerank) Call(callee Callee) (call Call, err error) {
	r.callee = callee.Model
	r.reranker, err = newReranker(callee.Version)
	if err != nil {
		return Call{}, err
	}
	documents := r.reranker.documents.tensor(r.documents)
	query, err := callee.repeated(r.reranker.query, *r.query, documents.Rows())
	if err != nil {
		return Call{}, err
	}
	options := r.options
	if r.maxTokens > 0 {
		options = append(slices.Clip(options), option{"max_tokens_per_doc", r.maxTokens, r.staysWithinMaxTokens(callee)})
	}
	return callee.call([]tensor.Tensor{documents, query}, options, r.reranker.score)
}

// staysWithinMaxTokens reports whether the limit holds by itself, as the large one that frameworks always send mostly does.
// Either the model reads no more than that, or no document has as many bytes.
func (r *rerank) staysWithinMaxTokens(callee Callee) bool {
	declared, _ := callee.declared("max_length")
	if number, ok := declared.(json.Number); ok {
		if maxLength, err := number.Int64(); err == nil && maxLength <= int64(r.maxTokens) {
			return true
		}
	}
	return !slices.ContainsFunc(r.documents.elements(), func(text []byte) bool { return len(text) > r.maxTokens })
}

func (r *rerank) Answer(buf []byte, reply infer.Reply) ([]byte, string, error) {
	scores := r.reranker.documents.result(reply, r.reranker.score)
	if count := r.documents.count; !scores.Datatype.IsFloat() || len(scores.Shape) == 0 || scores.Rows() != count || scores.Shape.Elements() != count {
		return buf, "", infer.Errorf(infer.ModelFailed, "model %q gave output %q the shape %v, which is not one score for each of %d documents",
			r.callee, r.reranker.score, scores.Shape, count)
	}
	if r.tei {
		return r.appendRanks(buf, scores, `,"score":`, `,"text":`, ""), JSONType, nil
	}
	usage := reply.Usage()
	buf = r.appendRanks(append(buf, `{"results":`...), scores, `,"relevance_score":`, `,"document":{"text":`, "}")
	buf = strconv.AppendInt(append(buf, `,"meta":{"tokens":{"input_tokens":`...), usage.InputTokens, 10)
	return append(appendModelAndUsage(append(buf, "}}"...), r.model, usage), '}'), JSONType, nil
}

// appendRanks lists the documents, best first. Equal scores keep their order, and NaN comes last.
func (r *rerank) appendRanks(buf []byte, scores tensor.Tensor, scoreKey, textKey, afterText string) []byte {
	values, rows, texts := scores.Float64s(), scores.RowData(), r.documents.elements()
	order := make([]int, len(values))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(values[b], values[a]) })
	if r.topN > 0 {
		order = order[:min(r.topN, len(order))]
	}
	buf = append(buf, '[')
	for rank, i := range order {
		if rank > 0 {
			buf = append(buf, ',')
		}
		buf = strconv.AppendInt(append(buf, `{"index":`...), int64(i), 10)
		w := elementWriter{datatype: scores.Datatype, rest: rows[i]}
		buf = w.appendNext(append(buf, scoreKey...))
		if r.echo {
			buf = append(appendString(append(buf, textKey...), texts[i]), afterText...)
		}
		buf = append(buf, '}')
	}
	return append(buf, ']')
}
