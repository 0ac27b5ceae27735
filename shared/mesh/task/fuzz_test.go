package task

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// An entry that a replica accepts can be run, retried and finished, and its record read again.
func FuzzEntry(f *testing.F) {
	sound := `"id": "` + newID("m.1", "seed").String() + `", "model": "m.1", "state": "queued", "submitted_at": "2026-01-02T03:04:05Z"`
	for _, more := range []string{
		`"key": "a", "input": {"name": "a", "size": 9}`, `"attempts": -2`, `"attempts": 9223372036854775807`, `"model": "a b"`,
		`"due_at": "2026-01-02T03:04:05+24:00"`, `"state": "running", "owner": ">"`, `"generation": 1, "webhook": "http://127.0.0.1"`,
	} {
		f.Add([]byte("{"+sound+", "+more+"}"), wire.Envelope{Requests: []wire.Request{{}}}.Encode())
	}
	f.Fuzz(func(t *testing.T, description, content []byte) {
		entry, err := decodeDocument(wire.EncodeTask(description, content), 1)
		if err != nil || entry.checkEntry("m.1") != nil {
			return
		}
		_, err = entry.request()
		infertest.Refused(t, err)
		require.Positive(t, backOff(entry.Attempts))
		record := entry.finished(Succeeded, nil, time.Hour)
		record.content = content
		body, err := record.encode()
		require.NoError(t, err)
		again, err := decodeDocument(body, 1)
		require.NoError(t, err)
		require.Equal(t, record.Status, again.Status)
		if _, err := again.reply(); err != nil {
			require.ErrorContains(t, err, entry.ID)
		}
	})
}

// An id names one task, and so is safe in a subject.
func FuzzID(f *testing.F) {
	token := strings.Repeat("a", tokenLength)
	for _, text := range []string{"a-b.c-" + token, "*-" + token, token, "m-a.>" + token[3:], ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if task, err := parseID(text); !infertest.Refused(t, err) {
			require.Equal(t, text, task.String())
			require.Regexp(t, `^jetinfer\.internal\.records\.[\w~-]+\.state\.\w+$`, wire.RecordSubject(task.model, task.token))
		}
	})
}

func FuzzCursor(f *testing.F) {
	for _, text := range []string{"true~17~m.1", "false~-1~m", "t~18446744073709551616~", "~~"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := parseCursor(text); !infertest.Refused(t, err) && text != "" {
			again, err := parseCursor(c.String())
			require.NoError(t, err)
			require.Equal(t, c, again)
		}
	})
}
