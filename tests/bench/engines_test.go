//go:build bench

package bench

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/runtime/engine"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/standin"
)

const (
	rateTarget  = 0.97
	delayTarget = 3 * time.Millisecond
	manyStreams = 1000
	// answerTokens keeps a burst short, so that the rows alternate often.
	answerTokens = 32
)

// chatServer is a row: an engine called directly, or jetinfer before one that has the same flags.
type chatServer struct {
	name, url string
	client    *http.Client
	// own is jetinfer's processes without the engine.
	own []*mesh.Process
}

// burst is what came of some users who each asked once, all at the same time.
type burst struct {
	// rate is in tokens a second, and first is the users' mean time to the first.
	rate  float64
	first time.Duration
	// open is the most streams that had begun and not ended.
	open int
	// cpu is jetinfer's own time for a token.
	cpu time.Duration
}

// TestEngines measures what jetinfer adds to an engine's streams.
func TestEngines(t *testing.T) {
	s := readSettings(t)
	t.Run("llama.cpp", func(t *testing.T) { besideLlamaServer(t, s) })
	t.Run("stand-in", func(t *testing.T) { besideStandIn(t, s) })
	fmt.Printf("%s. The rows take turns, burst by burst. Medians.\n", describeMachine())
}

func besideLlamaServer(t *testing.T, s settings) {
	program, weights := cmp.Or(os.Getenv(engine.LlamaVariable), mesh.Path("bin/llama/bin/llama-server")), os.Getenv("BENCH_GGUF")
	t.Setenv(engine.LlamaVariable, program)
	require.FileExists(t, weights, "BENCH_GGUF must be the absolute path of a small chat model")
	flags := []string{"--parallel", "8", "--ctx-size", "4096"}
	args, err := json.Marshal(flags)
	require.NoError(t, err)
	dir := mesh.Folder(t, map[string]string{"llm/model.yaml": fmt.Sprintf("runtime: engine\nengine: llama.cpp\nargs: %s\n", args)})
	content, err := os.ReadFile(weights)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "llm", "model.gguf"), content, 0o600))
	servers := startChatServers(t, "llama-server", dir, slices.Concat([]string{program, "--model", weights, "--host", "127.0.0.1"}, flags))
	// It closes a connection after a stream, and does not say so.
	servers[0].client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

	const prompt = "Write a long story about a lighthouse."
	var rows [][]string
	for _, users := range []int{1, 8} {
		progress("llama.cpp, %d users", users)
		long := alternate(t, servers, s.rounds, 3*s.length, users, prompt, answerTokens)
		short := alternate(t, servers, s.rounds, s.length, users, prompt, 1)
		for i, server := range servers {
			row := []string{server.name, strconv.Itoa(users), spread(long[i], "%.1f", burst.tokensASecond), milliseconds(medianFirst(short[i])), "", ""}
			if i > 0 {
				share := median(each(long[i], burst.tokensASecond)) / median(each(long[0], burst.tokensASecond))
				delay := medianFirst(short[i]) - medianFirst(short[0])
				row[4] = fmt.Sprintf("%.1f%%, %s", 100*share, metIf(share >= rateTarget))
				row[5] = fmt.Sprintf("%+.2f, %s", delay.Seconds()*1000, metIf(delay <= delayTarget))
			}
			rows = append(rows, row)
		}
	}
	printTable([]string{
		"Server", "Users", "Tokens/s", "First token, ms", fmt.Sprintf("At least %.0f%% of the tokens/s", 100*rateTarget), fmt.Sprintf("At most %v more", delayTarget),
	}, rows)
}

func besideStandIn(t *testing.T, s settings) {
	slots := []string{"--slots", strconv.Itoa(manyStreams)}
	dir := mesh.Folder(t, map[string]string{"llm/model.yaml": standin.Config(t, slots...)})
	servers := startChatServers(t, "the stand-in", dir, append([]string{standin.Binary(t), "--name", "llm"}, slots...))

	progress("the stand-in")
	lone := alternate(t, servers, s.rounds, s.length/4, 1, "tokens=1", 1)
	flood := alternate(t, servers, s.rounds, s.length, 8, "tokens=2000", 2000)
	var rows [][]string
	for i, server := range servers {
		// These last long enough for all to begin before the first one ends.
		crowd, cpu := server.burst(t, manyStreams, "tokens=50 pace=100ms", 50), ""
		if i > 0 {
			cpu = spread(flood[i], "%.1f", func(b burst) float64 { return b.cpu.Seconds() * 1e6 })
		}
		rows = append(rows, []string{
			server.name, milliseconds(medianFirst(lone[i])), spread(flood[i], "%.0f", burst.tokensASecond), cpu,
			strconv.Itoa(crowd.open), fmt.Sprintf("%.0f", crowd.rate),
		})
	}
	printTable([]string{
		"Server", "First token, ms", "Tokens/s of 8 streams", "jetinfer's CPU a token, µs", fmt.Sprintf("Open at once, of %d", manyStreams), "Their tokens/s, at 10 each",
	}, rows)
}

func (b burst) tokensASecond() float64 { return b.rate }

func medianFirst(bursts []burst) time.Duration {
	return time.Duration(median(each(bursts, func(b burst) float64 { return float64(b.first) })))
}

func metIf(met bool) string {
	if met {
		return "met"
	}
	return "missed"
}

// startChatServers returns the engine that a command starts, and then jetinfer in both layouts, with the model llm of a folder.
func startChatServers(t *testing.T, name, dir string, command []string) []chatServer {
	address := mesh.ReservePort(t)
	_, port, err := net.SplitHostPort(address)
	require.NoError(t, err)
	process := mesh.Tie(t, exec.CommandContext(t.Context(), command[0], append(command[1:], "--port", port)...))
	require.NoError(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() }) // The end of the test has killed it.

	up, separate := mesh.Up(t, dir), mesh.New(t)
	separate.Push(dir)
	processes := []*mesh.Process{separate.Broker, separate.Gateway(), separate.Replica("model", "llm")}
	servers := []chatServer{
		{name: name, url: "http://" + address}, {name: upLayout, url: up.HTTP, own: []*mesh.Process{up.Broker}}, {name: separateLayout, url: separate.HTTP, own: processes},
	}
	for i := range servers {
		servers[i].client = newClient(manyStreams)
		t.Cleanup(servers[i].client.CloseIdleConnections)
	}
	mesh.Until(t, name+" is ready", func() bool {
		_, err := (&caller{client: servers[0].client}).do(t.Context(), http.MethodGet, servers[0].url+"/health", "", nil)
		return err == nil
	})
	return servers
}

// alternate gives the servers a burst each in turn, after one to warm up, for at least so many rounds, and until each round has had its length.
func alternate(t *testing.T, servers []chatServer, rounds int, length time.Duration, users int, prompt string, tokens int) [][]burst {
	for _, server := range servers {
		server.burst(t, users, prompt, tokens)
	}
	bursts := make([][]burst, len(servers))
	for round, until := 0, time.Now().Add(time.Duration(rounds)*length); round < rounds || time.Now().Before(until); round++ {
		for step := range servers {
			i := (round + step) % len(servers)
			bursts[i] = append(bursts[i], servers[i].burst(t, users, prompt, tokens))
		}
	}
	return bursts
}

func (s chatServer) cpuTime(t *testing.T) (total time.Duration) {
	for _, process := range s.own {
		total += cpuTime(t, process)
	}
	return total
}

func (s chatServer) burst(t *testing.T, users int, prompt string, tokens int) (b burst) {
	body, err := json.Marshal(map[string]any{
		"model": "llm", "messages": []map[string]string{{"role": "user", "content": prompt}}, "max_tokens": tokens, "ignore_eos": true, "temperature": 0,
		"stream": true, "stream_options": map[string]bool{"include_usage": true},
	})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), mesh.Patience)
	defer cancel()
	var mu sync.Mutex
	open, cpu, began := 0, s.cpuTime(t), time.Now()
	err = together(ctx, s.client, users, func(ctx context.Context, _ *caller, _ int) error {
		sent := time.Now()
		err := s.chat(ctx, body, tokens, func() {
			mu.Lock()
			defer mu.Unlock()
			open++
			b.first, b.open = b.first+time.Since(sent)/time.Duration(users), max(b.open, open)
		})
		mu.Lock()
		defer mu.Unlock()
		open--
		return err
	})
	require.NoError(t, err, s.name)
	b.rate = float64(users*tokens) / time.Since(began).Seconds()
	b.cpu = (s.cpuTime(t) - cpu) / time.Duration(users*tokens)
	return b
}

// chat reads one stream, which must have so many tokens and end well. It parses only the events that it must, to leave the servers the CPU.
func (s chatServer) chat(ctx context.Context, body []byte, tokens int, onFirst func()) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", jsonType)
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var begun bool
	var events int
	var beforeLast, last []byte
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		if len(lines.Bytes()) == 0 {
			continue
		}
		events++
		beforeLast, last = last, beforeLast
		last = append(last[:0], bytes.TrimPrefix(lines.Bytes(), []byte("data: "))...)
		if !begun && gjson.GetBytes(last, "choices.0.delta.content").Str != "" {
			begun = true
			onFirst()
		}
	}
	// An engine may join the tokens of one character in an event.
	if counted := gjson.GetBytes(beforeLast, "usage.completion_tokens").Int(); !begun || string(last) != "[DONE]" || counted != int64(tokens) || events < tokens*9/10 {
		return cmp.Or(lines.Err(), fmt.Errorf("%w: %s, with %d events that end in %.300s %.300s", errWrong, response.Status, events, beforeLast, last))
	}
	return nil
}
