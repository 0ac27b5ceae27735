package cache

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// key is the digest of a request. It is a cryptographic one, so that no caller can make up a request that passes for another.
type key [sha256.Size]byte

// keyOf covers the revision, the pins, the owner unless the cache is shared, the parameters, the wanted outputs and the inputs.
// Every part follows its length, so no two requests give the same bytes.
func keyOf(request *transport.Request) (k key) {
	v, owner := request.Version, ""
	if !v.Cache.Shared {
		owner = request.Headers[infer.HeaderOwner]
	}
	head := make([]byte, 0, 256)
	for _, text := range [...]string{v.Revision, string(request.Pins()), owner, string(request.Parameters)} {
		head = appendText(head, text)
	}
	head = appendCount(head, len(request.Outputs))
	for _, name := range request.Outputs {
		head = appendText(head, name)
	}
	head = appendCount(head, len(request.Inputs))
	for _, input := range request.Inputs {
		head = appendCount(append(appendText(head, input.Name), byte(input.Datatype)), len(input.Shape))
		for _, dim := range input.Shape {
			head = appendCount(head, dim)
		}
		head = appendCount(head, len(input.Data))
	}
	digest := sha256.New()
	digest.Write(head)
	for _, input := range request.Inputs {
		digest.Write(input.Data)
	}
	digest.Sum(k[:0])
	return k
}

func appendCount(buf []byte, count int) []byte { return binary.AppendUvarint(buf, uint64(count)) }

func appendText(buf []byte, text string) []byte { return append(appendCount(buf, len(text)), text...) }
