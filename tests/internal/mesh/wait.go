package mesh

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience bounds every wait for an event. A test that fails prints the output of all of its processes.
const Patience = 90 * time.Second

// installPatience bounds a wait for a process that is downloading or installing, as on a machine with cold caches.
const installPatience = 10 * Patience

// installing matches the lines with which jetinfer reports such work while it lasts.
var installing = regexp.MustCompile(`to read its signature|msg="?(installing|still installing|building a Python|downloading|waiting for another download)`)

// Limit starts a clock, and returns a function that fails the test if Patience has run out.
// It goes in the header of a loop that only the product can end: `for limit := mesh.Limit(t, what); ; limit()`.
func Limit(t testing.TB, what string) func() {
	deadline := time.Now().Add(Patience)
	return func() {
		t.Helper()
		require.True(t, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

// Until asks again and again until a state holds that announces itself in no other way.
// It is not for a model's answers, since it would pass over wrong ones. Those take Becomes.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for limit := Limit(t, what); !holds(); limit() {
		time.Sleep(20 * time.Millisecond)
	}
}

// Becomes asks until the answer is want. It fails at the first that is neither want nor one of those allowed meanwhile.
func Becomes[T comparable](t testing.TB, what string, ask func() T, want T, meanwhile ...T) {
	t.Helper()
	Until(t, what, func() bool {
		t.Helper()
		answer := ask()
		if answer != want {
			require.Contains(t, meanwhile, answer, "a wrong answer came before %s", what)
		}
		return answer == want
	})
}
