package wire_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// FuzzCounts gives a sound message any count or length, at any place.
func FuzzCounts(f *testing.F) {
	messages := [][]byte{someEnvelope().Encode(), wire.EncodeFrames(someFrames()...), wire.EncodeTask([]byte("{}"), nil)}
	for place := range len(messages[0]) {
		f.Add(uint16(place), uint32(1<<28))
	}
	f.Fuzz(func(t *testing.T, place uint16, count uint32) {
		for _, message := range messages {
			body := bytes.Clone(message)
			copy(body[int(place)%len(body):], binary.LittleEndian.AppendUint32(nil, count))
			infertest.Proportionate(t, len(body), func() {
				_, _ = wire.DecodeEnvelope(body)
				_, _ = wire.DecodeFrames(body)
				_, _, _ = wire.DecodeTask(body)
			})
		}
	})
}

func FuzzDecodeTask(f *testing.F) {
	f.Add(wire.EncodeTask([]byte(`{"id": "a"}`), someEnvelope().Encode()))
	f.Add([]byte("T\x01\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, body []byte) {
		if description, content, err := wire.DecodeTask(body); err == nil {
			require.Equal(t, body, wire.EncodeTask(description, content))
		}
	})
}
