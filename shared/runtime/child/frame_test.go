package child

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReadFrameDoesNotTrustTheHeader(t *testing.T) {
	for name, c := range map[string]struct {
		kind frameKind
		call uint32
		size uint64
		want error
	}{
		"over the limit":     {kindDone, 1, MaxReply + 1, errProtocol},
		"another call":       {kindDone, 2, 1, errProtocol},
		"a parent's kind":    {kindPredict, 1, 1, errProtocol},
		"short progress":     {kindProgress, 1, 1, errProtocol},
		"body never follows": {kindDone, 1, MaxReply, io.ErrUnexpectedEOF},
	} {
		message := make([]byte, headerSize+1)
		putHeader(message, c.kind, c.call)
		binary.LittleEndian.PutUint64(message[8:], c.size)
		_, err := readFrame(bytes.NewReader(message), 1)
		require.ErrorIs(t, err, c.want, name)
	}
}
