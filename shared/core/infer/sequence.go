package infer

import "encoding/json"

const maxSequenceID = 256

// HeaderOwner is the key in a request's Headers that says whose sequence ids it uses.
// Only the API that took the request sets it, and no caller can.
const HeaderOwner = "Jetinfer-Owner"

// Sequence is a request's place in a sequence.
type Sequence struct {
	// Owner is empty where callers have no keys. It holds no line break.
	Owner string
	// ID is the caller's own, so two owners may use the same one.
	ID         string
	Start, End bool
}

// Key tells the sequence from all others of its model.
func (s Sequence) Key() string { return s.Owner + "\n" + s.ID }

// Sequence reads sequence_id, sequence_start and sequence_end. The id 7 and the id "7" are the same.
func (r *Request) Sequence() (s Sequence, err error) {
	s.Owner = r.Headers[HeaderOwner]
	values, err := r.Parameters.Map()
	if err != nil {
		return s, err
	}
	switch id := values["sequence_id"].(type) {
	case string:
		s.ID = id
	case json.Number:
		if id != "0" {
			s.ID = id.String()
		}
	}
	if s.ID == "" || len(s.ID) > maxSequenceID {
		return s, Errorf(InvalidInput, "the model has sequences, so a request needs the parameter sequence_id: "+
			"a number other than 0, or text of up to %d bytes", maxSequenceID)
	}
	for name, flag := range map[string]*bool{"sequence_start": &s.Start, "sequence_end": &s.End} {
		var ok bool
		*flag, ok = values[name].(bool)
		if !ok && values[name] != nil {
			return s, Errorf(InvalidInput, "the parameter %s must be true or false", name)
		}
	}
	return s, nil
}

// Lost is the error for a request whose sequence no replica holds.
func (s Sequence) Lost(model string) *Error {
	return Errorf(SequenceLost, "sequence %q of model %q is not open: it has ended, was idle too long, lost its replica, "+
		"or never began; begin anew with sequence_start", s.ID, model)
}
