// This program calls the digits example over NATS, with nothing but nats.go:
//
//	go run ./examples/nats nats://127.0.0.1:4222 examples/digits/samples/7.png
package main

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	jsonSize = "Inference-Header-Content-Length"
	timeout  = time.Minute
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1) //nolint:forbidigo // This is a main.
	}
}

func run(args []string) error {
	if len(args) != 2 {
		return errors.New("give the broker's URL and an image")
	}
	image, err := os.ReadFile(args[1])
	if err != nil {
		return err
	}
	conn, err := nats.Connect(args[0])
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := callWithFile(conn, image); err != nil {
		return err
	}
	return callWithTensors(conn, image)
}

func callWithFile(conn *nats.Conn, image []byte) error {
	reply, err := request(conn, "digits", image, nats.Header{})
	if err != nil {
		return err
	}
	var answer struct{ Outputs struct{ Digit []string } }
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return err
	}
	fmt.Println("digit:", answer.Outputs.Digit[0])
	return nil
}

func callWithTensors(conn *nats.Conn, image []byte) error {
	// With a JSON size of 0, the body is the model's one input, and the answer is binary.
	pixels, err := requestBinary(conn, "pixels", image, nats.Header{jsonSize: {"0"}})
	if err != nil {
		return err
	}
	text := fmt.Appendf(nil, `{
		"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 1, 8, 8], "parameters": {"binary_data_size": %d}}],
		"outputs": [{"name": "probabilities", "parameters": {"binary_data": true}}]}`, len(pixels))
	data, err := requestBinary(conn, "mlp", slices.Concat(text, pixels), nats.Header{jsonSize: {strconv.Itoa(len(text))}, "Jetinfer-Version": {"1"}})
	if err != nil {
		return err
	}
	probabilities := make([]float32, len(data)/4)
	if _, err := binary.Decode(data, binary.LittleEndian, probabilities); err != nil {
		return err
	}
	fmt.Println("mlp:", slices.Index(probabilities, slices.Max(probabilities)))
	return nil
}

// requestBinary returns what follows the JSON of a binary answer: the bytes of its outputs.
func requestBinary(conn *nats.Conn, model string, body []byte, header nats.Header) ([]byte, error) {
	reply, err := request(conn, model, body, header)
	if err != nil {
		return nil, err
	}
	size, err := strconv.Atoi(reply.Header.Get(jsonSize))
	if err != nil {
		return nil, fmt.Errorf("the answer of %s is not binary: %w", model, err)
	}
	return reply.Data[size:], nil
}

func request(conn *nats.Conn, model string, body []byte, header nats.Header) (*nats.Msg, error) {
	// The mesh cannot see a caller give up, so it is told when that will be.
	header.Set("Jetinfer-Timeout", timeout.String())
	reply, err := conn.RequestMsg(&nats.Msg{Subject: "jetinfer.infer." + model, Data: body, Header: header}, timeout)
	if err != nil {
		return nil, fmt.Errorf("calling %s: %w", model, err)
	}
	if message := reply.Header.Get("Nats-Service-Error"); message != "" {
		return nil, errors.New(message)
	}
	return reply, nil
}
