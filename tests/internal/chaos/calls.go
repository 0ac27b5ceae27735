package chaos

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	hastyTimeout = time.Second
	// maxLateness is how long after its deadline a call may end. A busy machine needs more.
	maxLateness     = time.Second
	maxBusyLateness = 30 * time.Second
	// largeWidth makes a row too large for a message.
	largeWidth = wire.MaxMessageSize / 4
	errorPause = 100 * time.Millisecond
)

// request is one row: its serial number, and then ones.
type request struct {
	model  string
	serial int64
	width  int
	// gateway is nil for any.
	gateway *service
}

type fingerprint [sha256.Size]byte

func (l *load) draw(random *rand.Rand) request {
	r := request{model: echo, serial: l.serial.Add(1), width: 2}
	if random.IntN(8) == 0 {
		r.model = chain
	}
	if random.IntN(l.config.LargeEvery) == 0 {
		r.width = largeWidth
	}
	return r
}

// query puts two requests in five into subqueues, whose consumers come and go.
func (r request) query() string {
	return "?priority=" + [...]string{"high", "low", "normal", "normal", "normal"}[r.serial%5]
}

func (r request) body() string {
	return fmt.Sprintf(`{"x": [[%d%s]]}`, r.serial, strings.Repeat(",1", r.width-1))
}

// check requires the answer that only this request can have.
func (l *load) check(r request, body string) {
	var answer struct{ Outputs struct{ Y [][]float32 } }
	factor := float32(1)
	if r.model == chain {
		factor = 2
	}
	right := json.Unmarshal([]byte(body), &answer) == nil && len(answer.Outputs.Y) == 1 && len(answer.Outputs.Y[0]) == r.width
	for i := 0; right && i < r.width; i++ {
		right = i == 0 && answer.Outputs.Y[0][i] == factor*float32(r.serial) || i > 0 && answer.Outputs.Y[0][i] == factor
	}
	if !right {
		l.t.Errorf("request %d of %s got a wrong answer: %.300s", r.serial, r.model, body)
	}
}

func (l *load) unexpected(what string, answer mesh.Answer) {
	if l.t.Context().Err() == nil {
		l.t.Errorf("%s %s: status %d: %.300s", time.Now().Format(time.TimeOnly), what, answer.Status, answer.Body)
	}
}

// callPatiently must be answered through any fault but the death of its gateway.
func (l *load) callPatiently(op *operation, r request) {
	answer, harmed := l.send(op, r.gateway, func(m *mesh.Mesh) mesh.Answer {
		if r.serial%4 == 0 {
			return l.overGRPC(m, r)
		}
		return m.Predict(r.model+r.query(), r.body())
	})
	switch {
	case answer.Status == http.StatusOK:
		l.answered.Add(1)
		l.check(r, answer.Body)
	case answer.Status == 0 && harmed:
		l.broken.Add(1)
	default:
		l.unexpected("a live call", answer)
	}
}

// overGRPC gives its outcome in the form of an HTTP answer, where status 0 is a broken connection.
func (l *load) overGRPC(m *mesh.Mesh, r request) mesh.Answer {
	api, err := m.Dial("gRPC")
	if err != nil {
		return mesh.Answer{Body: err.Error()}
	}
	defer api.Close()
	row := slices.Repeat([]float32{1}, r.width)
	row[0] = float32(r.serial)
	x, _ := binary.Append(nil, binary.LittleEndian, row) // Floats always encode.
	y, err := api.Call(l.t.Context(), r.model, x)
	if status.Code(err) == codes.Unavailable {
		return mesh.Answer{Body: err.Error()}
	}
	row = make([]float32, len(y)/4)
	if _, short := binary.Decode(y, binary.LittleEndian, row); err != nil || short != nil {
		return mesh.Answer{Status: http.StatusInternalServerError, Body: errors.Join(err, short).Error()}
	}
	body, _ := json.Marshal(map[string]any{"outputs": map[string]any{"y": [][]float32{row}}}) // An empty one fails the check.
	return mesh.Answer{Status: http.StatusOK, Body: string(body)}
}

// tooLate reports whether a call missed its deadline, or was refused because it would have.
func tooLate(body string) bool {
	var failure struct{ Code infer.Code }
	return json.Unmarshal([]byte(body), &failure) == nil && (failure.Code == infer.DeadlineExceeded || failure.Code == infer.QueueFull)
}

// callHastily has a deadline that most faults outlast.
func (l *load) callHastily(op *operation, r request) {
	began := time.Now()
	answer, harmed := l.send(op, nil, func(m *mesh.Mesh) mesh.Answer {
		return m.Predict(r.model+"?timeout="+hastyTimeout.String(), r.body())
	})
	if late := time.Since(began) - hastyTimeout; !harmed {
		l.mu.Lock()
		l.lateness = max(l.lateness, late)
		l.mu.Unlock()
		if late > maxBusyLateness || l.config.Timed && late > maxLateness {
			l.unexpected(fmt.Sprintf("a call outlived its deadline by %v", late), answer)
		}
	}
	switch {
	case answer.Status == http.StatusOK:
		l.answered.Add(1)
		l.check(r, answer.Body)
	case tooLate(answer.Body):
		l.timedOut.Add(1)
	case answer.Status == 0 && harmed:
		l.broken.Add(1)
	default:
		l.unexpected("a hasty call", answer)
	}
}

// callOverNATS is hasty too, since a plain request is lost with the process or the link that has it.
func (l *load) callOverNATS(r request) {
	r.width = 2
	msg := &nats.Msg{Subject: wire.InferPrefix + r.model, Data: []byte(r.body()), Header: nats.Header{wire.HeaderTimeout: {hastyTimeout.String()}}}
	switch reply, err := l.nats.RequestMsg(msg, hastyTimeout); {
	case err != nil || tooLate(string(reply.Data)):
		l.timedOut.Add(1)
	case reply.Header.Get(micro.ErrorCodeHeader) == "":
		l.answered.Add(1)
		l.answeredOverNATS.Add(1)
		l.check(r, string(reply.Data))
	default:
		l.unexpected("a NATS call", mesh.Answer{Body: string(reply.Data)})
	}
}

// excused reports whether a request about a task may fail as it did, and be sent again.
func (l *load) excused(what string, answer mesh.Answer, harmed bool) bool {
	switch {
	case answer.Status == 0 && harmed:
		l.broken.Add(1)
	case answer.Status == http.StatusServiceUnavailable && !l.strict.Load():
		l.refused.Add(1)
		time.Sleep(errorPause)
	default:
		l.unexpected(what, answer)
		return false
	}
	return true
}

// runTask submits a task and waits for its result. Only with a key does it submit again after a failure.
func (l *load) runTask(op *operation, r request, keyed bool) {
	var headers []string
	if keyed {
		headers = []string{wire.HeaderKey, strconv.FormatInt(r.serial, 10)}
	}
	for began := time.Now(); time.Since(began) < mesh.Patience; {
		answer, harmed := l.send(op, r.gateway, func(m *mesh.Mesh) mesh.Answer {
			return m.Post("/api/models/"+r.model+"/tasks"+r.query(), r.body(), headers...)
		})
		var status task.Status
		if answer.Status == http.StatusAccepted && json.Unmarshal([]byte(answer.Body), &status) == nil {
			l.awaitResult(op, r, status.ID)
			return
		}
		if !l.excused("a submission", answer, harmed) || !keyed {
			return
		}
	}
	l.t.Errorf("request %d was never accepted as a task", r.serial)
}

func (l *load) awaitResult(op *operation, r request, id string) {
	for accepted := time.Now(); time.Since(accepted) < mesh.Patience; {
		answer, harmed := l.send(op, r.gateway, func(m *mesh.Mesh) mesh.Answer { return m.Get("/api/tasks/" + id + "/result?wait=30s") })
		switch {
		case answer.Status == http.StatusOK:
			l.check(r, answer.Body)
			l.mu.Lock()
			defer l.mu.Unlock()
			l.results[id] = sha256.Sum256([]byte(answer.Body))
			return
		case answer.Status == http.StatusConflict && strings.Contains(answer.Body, "not_finished"):
		case !l.excused("task "+id, answer, harmed):
			return
		}
	}
	l.t.Errorf("task %s has not finished", id)
}

// verifyTasks reads every task again. A result names the replica that computed it, so one that was overwritten differs.
func (l *load) verifyTasks() {
	var readers errgroup.Group
	readers.SetLimit(32)
	gateway := l.services[gateways][0].client.Load()
	for id, first := range l.results {
		readers.Go(func() error {
			if answer := gateway.Get("/api/tasks/" + id + "/result"); sha256.Sum256([]byte(answer.Body)) != first {
				return fmt.Errorf("the result of task %s has changed to status %d: %.300s", id, answer.Status, answer.Body)
			}
			var status task.Status
			if err := json.Unmarshal([]byte(gateway.Get("/api/tasks/"+id).Body), &status); err != nil {
				return fmt.Errorf("the status of task %s: %w", id, err)
			}
			if status.Attempts > 1 {
				l.repeated.Add(1)
			}
			return nil
		})
	}
	if err := readers.Wait(); err != nil {
		l.t.Error(err)
	}
}
