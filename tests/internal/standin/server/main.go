// Command server is a stand-in for a language model's engine. It has OpenAI's routes, and /health and /props as llama.cpp does.
//
// An answer is the tokens "pid=123", " 1", " 2" and so on, where 123 is this process. With `tools`, a chat answer is a call of the
// first, whose arguments are {"pid":123}. Each word of the prompt counts as one token. Words anywhere in the body are switches:
//
//	tokens=N       the answer's length, in place of --tokens; max_tokens cuts it short
//	pace=10ms      the time before each token, in place of --pace
//	die-after=N    the process exits after N tokens
//	hang-after=N   nothing follows N tokens until the caller leaves
//	cut-after=N    the response ends after N tokens, as if it were whole
//	fail-after=N   an error event follows N tokens
//	status=N       the answer is an error with that status
//	only-pid=N     the five above hold only in that process
//	say=body       the one token is the request's body
//	say=load       the one token is "pid=123 running=1 peak=2 served=3 child=0 gpus=", with this request counted
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

type server struct {
	name   string
	tokens int
	pace   time.Duration
	// child is the process of --child.
	child int

	mu                    sync.Mutex // guards the rest
	running, peak, served int
}

func main() {
	s := &server{}
	flag.StringVar(&s.name, "name", "standin", "the model's name")
	flag.IntVar(&s.tokens, "tokens", 4, "the length of an answer")
	flag.DurationVar(&s.pace, "pace", 0, "the time before each token")
	port := flag.String("port", "0", "the port on loopback")
	socket := flag.String("socket", "", "a Unix socket, in place of the port")
	slots := flag.Int("slots", 4, "what /props says; it takes more all the same, and say=load tells")
	loadTime := flag.Duration("load-time", 0, "how long /health says 503")
	gate := flag.String("gate", "", "a file that makes /health say 503 for as long as it exists")
	child := flag.Bool("child", false, "start a process in a session of its own, which never ends by itself")
	idle := flag.Bool("idle", false, "be that process")
	flag.Parse()
	if *idle {
		time.Sleep(time.Hour)
		return
	}
	if *child {
		cmd := exec.Command(os.Args[0], "--idle")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		if err := cmd.Start(); err != nil {
			log.Panic(err)
		}
		s.child = cmd.Process.Pid
	}
	ready := time.Now().Add(*loadTime)
	http.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		if _, err := os.Stat(*gate); err == nil || time.Now().Before(ready) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	http.HandleFunc("GET /props", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"total_slots":%d}`, *slots) })
	http.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"data":[{"id":%q}]}`, s.name) })
	http.HandleFunc("POST /v1/{route...}", s.serve)
	network, address := "tcp", "127.0.0.1:"+*port
	if *socket != "" {
		network, address = "unix", *socket
	}
	listener, err := net.Listen(network, address)
	if err == nil {
		err = http.Serve(listener, nil)
	}
	log.Panic(err)
}

// count notes a request's start or end, and describes the load.
func (s *server) count(change int) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running += change
	s.peak, s.served = max(s.peak, s.running), s.served+max(change, 0)
	return fmt.Sprintf("pid=%d running=%d peak=%d served=%d child=%d gpus=%s", os.Getpid(), s.running, s.peak, s.served, s.child, os.Getenv("CUDA_VISIBLE_DEVICES"))
}
