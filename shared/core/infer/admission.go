package infer

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
)

// HeaderAdmission is the key in the Headers of a sequence's request that says how its NATS message was admitted.
//
// The broker gives such a message both to the one process that keeps the model's order and to a member of the queue
// group, which admits it only if the first does not answer for it. If that process dies between admitting the message
// and saying so, both admit it. Only the sequence's owner sees both requests, so it is the one to notice.
const HeaderAdmission = "Jetinfer-Admission"

// maxAdmissions covers the requests that can be between those two steps at once.
const maxAdmissions = 256

// Admission is the value of HeaderAdmission for a message with the given fingerprint.
func Admission(fingerprint string, inOrder bool) string {
	digest := fnv.New64a()
	_, _ = digest.Write([]byte(fingerprint)) // A hash takes every write.
	return fmt.Sprintf("%x %t", digest.Sum64(), inOrder)
}

// Admissions remembers how the latest requests of one sequence were admitted.
type Admissions struct{ latest []string }

// Repeats notes a request, and reports whether its message has already been admitted the other way. Equal
// messages that came the same way are no repeats: a caller may send the same body again with the same reply subject.
func (a *Admissions) Repeats(r *Request) bool {
	admission := r.Headers[HeaderAdmission]
	if admission == "" {
		return false
	}
	message := admission[:strings.IndexByte(admission, ' ')+1]
	repeats := slices.ContainsFunc(a.latest, func(earlier string) bool {
		return earlier != admission && strings.HasPrefix(earlier, message)
	})
	if len(a.latest) == maxAdmissions {
		a.latest = slices.Delete(a.latest, 0, 1)
	}
	a.latest = append(a.latest, admission)
	return repeats
}
