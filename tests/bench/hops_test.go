//go:build bench

package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// The roles of three bare JetStream hops behind HTTP. The first takes a folder for its broker, and the others a broker's URL.
const allHopsRole, workersRole, frontRole = "hops", "hop workers", "hop front"

const (
	hops = 3
	// answerHeader names the subject for a hop's answer, since the stream answers the message's own reply subject.
	answerHeader = "Answer-To"
)

func startHops(role, where string) (http.HandlerFunc, error) {
	connect := func() (*nats.Conn, error) { return nats.Connect(where) }
	if role == allHopsRole {
		broker, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: where})
		if err != nil {
			return nil, err
		}
		broker.Start()
		if !broker.ReadyForConnections(time.Minute) {
			return nil, errors.New("the broker did not start")
		}
		connect = func() (*nats.Conn, error) { return nats.Connect("", nats.InProcessServer(broker)) }
	}
	for hop := 0; hop < hops && role != frontRole; hop++ {
		conn, err := connect()
		if err == nil {
			err = startHopWorker(conn, fmt.Sprint("hop", hop))
		}
		if err != nil {
			return nil, err
		}
	}
	conn, err := connect()
	if err != nil {
		return nil, err
	}
	front := &hopFront{conn: conn, inbox: nats.NewInbox() + "."}
	_, err = conn.Subscribe(front.inbox+"*", front.deliver)
	return front.serve, err
}

// startHopWorker pulls from a work queue in memory, sends each payload back and acknowledges it.
func startHopWorker(conn *nats.Conn, name string) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	ctx := context.Background()
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{
		Name: name, Subjects: []string{name}, Storage: jetstream.MemoryStorage, Retention: jetstream.WorkQueuePolicy, MaxBytes: 64 << 20,
	})
	if err != nil {
		return err
	}
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: name, AckPolicy: jetstream.AckExplicitPolicy})
	if err != nil {
		return err
	}
	_, err = consumer.Consume(func(message jetstream.Msg) {
		if err := errors.Join(conn.Publish(message.Headers().Get(answerHeader), message.Data()), message.Ack()); err != nil {
			log.Print(err)
		}
	})
	return err
}

// hopFront takes a request's body through each hop and back, as an ensemble does with its steps.
type hopFront struct {
	conn    *nats.Conn
	inbox   string
	next    atomic.Int64
	waiting sync.Map // of chan []byte, by subject
}

func (f *hopFront) deliver(message *nats.Msg) {
	if answers, ok := f.waiting.Load(message.Subject); ok {
		select {
		case answers.(chan []byte) <- message.Data:
		default: // It was delivered twice.
		}
	}
}

func (f *hopFront) serve(w http.ResponseWriter, r *http.Request) {
	subject, answers := f.inbox+strconv.FormatInt(f.next.Add(1), 10), make(chan []byte, 1)
	f.waiting.Store(subject, answers)
	defer f.waiting.Delete(subject)
	payload := make([]byte, min(max(r.ContentLength, 0), f.conn.MaxPayload()))
	_, err := io.ReadFull(r.Body, payload)
	for hop := 0; hop < hops && err == nil; hop++ {
		err = f.conn.PublishMsg(&nats.Msg{Subject: fmt.Sprint("hop", hop), Header: nats.Header{answerHeader: {subject}}, Data: payload})
		if err == nil {
			select {
			case payload = <-answers:
			case <-r.Context().Done():
				return
			}
		}
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(payload)))
	_, _ = w.Write(payload)
}
