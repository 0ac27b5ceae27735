package grpcapi

import (
	"fmt"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
)

// What a part of a message takes once it is decoded, beyond its content.
const (
	messageOverhead = 160
	fieldOverhead   = 24
	varintSize      = 8
)

// maxPlainMessage bounds what no budget counts, such as a health watch, which keeps its request and needs no key.
const maxPlainMessage = 4 << 10

// boundedCodec is the protobuf codec, but refuses a request that would swell in memory. Two bytes
// on the wire can be a whole struct, so the limit on a message's size is no bound by itself.
type boundedCodec struct {
	encoding.CodecV2
	maxDecoded int64
}

func newCodec(maxRequestSize int64) boundedCodec {
	return boundedCodec{CodecV2: encoding.GetCodecV2(grpcproto.Name), maxDecoded: 2*maxRequestSize + 1<<20}
}

func (c boundedCodec) Unmarshal(data mem.BufferSlice, into any) error {
	var request proto.Message
	switch message := into.(type) {
	case *inference.ModelInferRequest:
		request = message
	case *inference.RepositoryModelLoadRequest: // It may have a model's files, which are then refused by name.
		request = message
	default:
		if data.Len() > maxPlainMessage {
			return fmt.Errorf("it has %d bytes, and the limit for a message without tensors is %d", data.Len(), maxPlainMessage)
		}
		return c.CodecV2.Unmarshal(data, into)
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	if size := decodedSize(request.ProtoReflect().Descriptor(), buffer.ReadOnlyData()); size > c.maxDecoded {
		return fmt.Errorf("its %d bytes would take about %d in memory, and the limit is %d; send raw_input_contents, or raise --max-request-size",
			buffer.Len(), size, c.maxDecoded)
	}
	return proto.Unmarshal(buffer.ReadOnlyData(), request)
}

// decodedSize estimates the memory of a message whose type is not recursive. It stops at what is malformed, as decoding will.
func decodedSize(message protoreflect.MessageDescriptor, encoded []byte) (size int64) {
	for len(encoded) > 0 {
		number, wireType, length := protowire.ConsumeField(encoded)
		if length < 0 {
			break
		}
		if field := message.Fields().ByNumber(number); field != nil && wireType == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(encoded)
			content, _ := protowire.ConsumeBytes(encoded[tagLength:])
			size += contentSize(field, content)
		} else {
			size += int64(max(length, varintSize))
		}
		encoded = encoded[length:]
	}
	return size
}

func contentSize(field protoreflect.FieldDescriptor, content []byte) (size int64) {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return messageOverhead + decodedSize(field.Message(), content)
	case protoreflect.Int32Kind, protoreflect.Uint32Kind:
		return varintSize / 2 * countVarints(content)
	case protoreflect.Int64Kind, protoreflect.Uint64Kind:
		return varintSize * countVarints(content)
	default:
		return fieldOverhead + int64(len(content))
	}
}

func countVarints(packed []byte) (count int64) {
	for _, b := range packed {
		if b < 0x80 {
			count++
		}
	}
	return count
}
