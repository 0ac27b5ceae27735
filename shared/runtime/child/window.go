package child

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/jetinfer/jetinfer/shared/core/shm"
)

// kindShared marks a header that has no body, and stands for a whole frame in the window that the two processes share. Its
// call number is that frame's offset, and its length that frame's. Either side may send any large frame so, or on the socket.
const kindShared frameKind = 1 << 31

// windowDescriptor is closed in a child whose parent has no window.
const windowDescriptor = 6

// share returns what to write to the socket for the pieces of one frame. It must be written before any later frame.
func share(window *shm.Window, pieces ...[]byte) [][]byte {
	offset, size, ok := window.Put(pieces...)
	if !ok {
		return pieces
	}
	order := binary.LittleEndian
	return [][]byte{order.AppendUint64(order.AppendUint32(order.AppendUint32(nil, uint32(kindShared)), uint32(offset)), uint64(size))}
}

// inlet is where the other side's frames arrive.
type inlet struct {
	*bufio.Reader
	window *shm.Window
}

func newInlet(socket io.Reader, window *shm.Window) *inlet {
	return &inlet{bufio.NewReaderSize(socket, readBuffer), window}
}

// beginFrame reads a header. It returns the body too if that was in the window, and otherwise nil.
func beginFrame(r io.Reader) (h header, body []byte, err error) {
	h, err = readHeader(r)
	in, ok := r.(*inlet)
	if err != nil || !ok || h.kind != kindShared {
		return h, nil, err
	}
	whole, err := in.window.Take(uint64(h.call), h.size)
	if err == nil {
		h, err = readHeader(bytes.NewReader(whole))
	}
	if err != nil || h.size != uint64(len(whole)-headerSize) {
		return h, nil, fmt.Errorf("%w (header %+v, in shared memory)", errProtocol, h)
	}
	return h, whole[headerSize:], nil
}
