package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
)

// The values of `engine`.
const (
	llamaCpp     = "llama.cpp"
	vllm         = "vllm"
	sglang       = "sglang"
	transformers = "transformers"
)

const (
	// defaultSlots is the concurrency of an engine that does not tell its own, and mostSlots bounds what one tells.
	defaultSlots, mostSlots = 4, 4096
	// batchingSlots is that of transformers with continuous batching.
	batchingSlots = 32
	// widenedUpTo is the size of weights up to which a CPU computes in float32, which is far quicker on most and takes twice the memory.
	widenedUpTo = 4 << 30
	// maxEmbedded bounds the tokens of one text to embed, since llama.cpp sets memory aside for their square.
	maxEmbedded = 8192
)

// kind is what differs between engines.
type kind struct {
	packages []string
	needsGPU bool
	// reserved are the flags that `args` may not have, beside reservedForAll.
	reserved []string
	// health answers 200 once the engine is ready.
	health string
	// slots is the concurrency where neither model.yaml nor the engine tells it, and slotsFlag is how `args` may.
	slots     int
	slotsFlag string
	// arguments returns the whole command.
	arguments func(p *plan, a address, line *commandLine) ([]string, error)
}

func kinds() map[string]kind {
	return map[string]kind{
		llamaCpp: {
			health: "/health", arguments: llamaArguments, slots: defaultSlots,
			reserved: []string{"-m", "-a", "--alias", "--api-key-file", "--api-prefix", "--ssl-key-file", "--ssl-cert-file", "--models-dir", "--models-preset", "-hf", "--hf-repo"},
		},
		vllm: {
			packages: []string{"vllm==0.36.0"}, needsGPU: true, health: "/health", arguments: vllmArguments, slots: 256, slotsFlag: "--max-num-seqs",
			reserved: []string{"--uds", "--grpc", "--headless"},
		},
		sglang: {
			packages: []string{"sglang==1.0.1"}, needsGPU: true, health: "/ready", arguments: sglangArguments, slots: 256, slotsFlag: "--max-running-requests",
			reserved: []string{"--model-path", "--admin-api-key", "--tokenizer-worker-num", "--grpc-mode", "--dist-init-addr"},
		},
		transformers: {
			packages: []string{"transformers[serving]==5.27.1", "torch==2.16.0", "torchvision==0.29.2", "pillow==13.0.0", "sentencepiece>=0.2,<0.3", "protobuf>=5"},
			health:   "/health", arguments: transformersArguments, slots: 1, reserved: []string{"--api-server-count"},
		},
	}
}

func reservedForAll() []string {
	return []string{"--host", "--port", "--grpc-port", "--api-key", "--ssl-keyfile", "--ssl-certfile", "--config", "--model", "--served-model-name"}
}

func commandArguments(p *plan, _ address, line *commandLine) ([]string, error) {
	if line.given[0] == "python" {
		line.given[0] = p.program
	}
	return line.given, nil
}

func llamaArguments(p *plan, a address, line *commandLine) ([]string, error) {
	traits, err := readGGUF(os.DirFS(p.dir), p.Weights)
	if err != nil {
		return nil, err
	}
	if traits.ranks {
		line.offer("--reranking --rerank")
	} else if traits.embeds {
		line.offer("--embeddings --embedding")
	}
	if _, asked := findFlag(line.given, "--reranking", "--rerank", "--embeddings", "--embedding"); (asked || traits.ranks || traits.embeds) && traits.context > 0 {
		// Such a model takes a text in one batch, and refuses a longer one.
		line.offer("--ubatch-size -ub", min(traits.context, maxEmbedded))
		line.offer("--batch-size -b", min(traits.context, maxEmbedded))
	}
	if p.Projector != "" {
		line.offer("--mmproj", filepath.Join(p.dir, p.Projector))
	}
	if _, own := findFlag(line.given, "--parallel", "-np"); !own && p.version.Concurrency > 0 {
		line.offer("--parallel", p.version.Concurrency)
		line.offer("--kv-unified -kvu --no-kv-unified -no-kvu") // Otherwise each slot gets only its share of the context.
	}
	// llama.cpp fills a device up to a margin, so the margin is what is not reserved. Unlike a flag, a variable does not stop an older release.
	var margins []string
	for _, device := range p.reservedDevices() {
		const mebibyte, usualMargin = 1 << 20, 1024
		margins = append(margins, strconv.FormatInt(max(device.free-p.device.Memory, 0)/mebibyte+usualMargin, 10))
	}
	if len(margins) > 0 {
		line.variables = append(line.variables, "LLAMA_ARG_FIT_TARGET="+strings.Join(margins, ","))
	}
	line.variables = append(line.variables, "LLAMA_API_KEY="+a.key)
	return line.between([]string{p.program}, "--model", filepath.Join(p.dir, p.Weights), "--alias", p.version.Model, "--host", a.socket), nil
}

func vllmArguments(p *plan, a address, line *commandLine) ([]string, error) {
	p.offerUsual(line, "--tensor-parallel-size -tp --pipeline-parallel-size -pp --data-parallel-size -dp")
	line.offer("--max-num-seqs", p.concurrency(0))
	// Its share is of a device's whole memory. A reservation of a whole device promises nine tenths.
	share := 0.9
	for _, device := range p.reservedDevices() {
		share = min(share, float64(p.device.Memory)/float64(device.total))
	}
	line.offer("--gpu-memory-utilization", fmt.Sprintf("%.3f", share))
	line.offer("--disable-uvicorn-access-log")
	line.variables = append(line.variables, "VLLM_API_KEY="+a.key, "VLLM_HOST_IP=127.0.0.1", "VLLM_RPC_BASE_PATH="+a.private, "VLLM_NO_USAGE_STATS=1")
	start := []string{p.program, "-m", "vllm.entrypoints.cli.main", "serve", filepath.Join(p.dir, p.Weights)}
	return line.between(start, "--served-model-name", p.version.Model, "--uds", a.socket), nil
}

func sglangArguments(p *plan, a address, line *commandLine) ([]string, error) {
	p.offerUsual(line, "--tensor-parallel-size --tp-size --tp --pp-size --dp-size --data-parallel-size")
	if p.version.Concurrency > 0 {
		line.offer("--max-running-requests", p.version.Concurrency)
	}
	// Its share is of what is free when it starts, and leaves out the memory that a run works in.
	const static = 0.85
	share := 1.0
	for _, device := range p.reservedDevices() {
		share = min(share, static*float64(p.device.Memory)/float64(max(device.free, p.device.Memory)))
	}
	if share < 1 {
		line.offer("--mem-fraction-static", fmt.Sprintf("%.3f", share))
	}
	line.offer("--log-level-http", "warning")
	line.variables = append(line.variables, "SGLANG_HOST_IP=127.0.0.1", "SGLANG_RUST_SERVER=0")
	start, err := p.launched(a, "serve", "--model-path", filepath.Join(p.dir, p.Weights))
	return line.between(start, "--served-model-name", p.version.Model, "--host", "127.0.0.1", "--port", strconv.Itoa(a.port)), err
}

func transformersArguments(p *plan, a address, line *commandLine) ([]string, error) {
	p.offerUsual(line, "")
	if p.device.UUID == "" {
		line.offer("--device", "cpu")
		if p.WeightBytes <= widenedUpTo {
			line.offer("--dtype", "float32")
		}
	}
	line.variables = append(line.variables, "ENGINE_SOCKET="+a.socket)
	start, err := p.launched(a, "serve", filepath.Join(p.dir, p.Weights))
	return line.between(start), err
}

// offerUsual adds what the engines that run on PyTorch have in common. splitFlags are those that spread a model over devices.
func (p *plan) offerUsual(line *commandLine, splitFlags string) {
	if p.Trusted {
		line.offer("--trust-remote-code")
	}
	if devices := strings.Count(p.device.UUID, ",") + 1; devices > 1 && splitFlags != "" {
		line.offer(splitFlags, devices)
	}
	// The workers of one engine are all on this host.
	line.variables = append(line.variables, "GLOO_SOCKET_IFNAME=lo", "NCCL_SOCKET_IFNAME=lo")
}

type deviceMemory struct{ total, free int64 }

// reservedDevices reads the devices of which the engine may use only a part.
func (p *plan) reservedDevices() (devices []deviceMemory) {
	if p.device.UUID == "" || p.device.Memory == 0 {
		return nil
	}
	all := gpu.Open().Devices()
	for uuid := range strings.SplitSeq(p.device.UUID, ",") {
		i := slices.IndexFunc(all, func(d gpu.Device) bool { return d.UUID == uuid })
		if i >= 0 && all[i].MemoryUsed != nil {
			devices = append(devices, deviceMemory{all[i].MemoryTotal, all[i].MemoryTotal - *all[i].MemoryUsed})
		}
	}
	return devices
}

// concurrency goes by model.yaml, then by what the engine has told, and then by its arguments.
func (p *plan) concurrency(told int) int {
	given, found := findFlag(p.Args, p.kind.slotsFlag)
	asked, _ := strconv.Atoi(given.value) // The engine refuses anything else.
	_, batches := findFlag(p.Args, "--continuous-batching")
	switch {
	case p.version.Concurrency > 0:
		return p.version.Concurrency
	case told > 0:
		return min(told, mostSlots)
	case found && asked > 0:
		return min(asked, mostSlots)
	case batches && p.Engine == transformers:
		return batchingSlots
	}
	return p.kind.slots
}
