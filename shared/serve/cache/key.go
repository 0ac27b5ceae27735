package cache

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

const longData = 1 << 10

// key is the digest of a request. It is a cryptographic one, so that no caller can make up a request that passes for another.
type key [sha256.Size]byte

// keyOf covers the revision, the pins, the owner unless the cache is shared, the parameters, the wanted outputs and the inputs.
// Every part follows its length, so no two requests give the same bytes.
func keyOf(request *transport.Request) key {
	v, owner := request.Version, ""
	if !v.Cache.Shared {
		owner = request.Headers[infer.HeaderOwner]
	}
	head := make([]byte, 0, 512)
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
		head = appendData(appendCount(head, len(input.Data)), input.Data)
	}
	return sha256.Sum256(head)
}

// appendData has the GMAC of long data stand for it, which takes a fraction of the time of SHA-256. Its secret is random and no
// tag ever leaves this file, so one nonce will do, and two inputs of a gibibyte have the same tag with a chance of 1 in 2^102.
func appendData(buf, data []byte) []byte {
	if len(data) < longData {
		return append(buf, data...)
	}
	return gmac().Seal(buf, make([]byte, gmac().NonceSize()), nil, data)
}

var gmac = sync.OnceValue(func() cipher.AEAD {
	secret := make([]byte, 16)
	rand.Read(secret)
	block, _ := aes.NewCipher(secret) // The size is one of AES's.
	aead, _ := cipher.NewGCM(block)   // It takes any cipher with blocks of 16 bytes.
	return aead
})

func appendCount(buf []byte, count int) []byte { return binary.AppendUvarint(buf, uint64(count)) }

func appendText(buf []byte, text string) []byte { return append(appendCount(buf, len(text)), text...) }
