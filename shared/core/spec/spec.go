// Package spec describes models as the mesh stores them: checked, with every
// default filled in. The JSON form of these types is stored data.
package spec

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Runtime says what computes a model.
type Runtime string

// The runtimes.
const (
	RuntimeONNX       Runtime = "onnx"
	RuntimePython     Runtime = "python"
	RuntimePreprocess Runtime = "preprocess"
	RuntimeEnsemble   Runtime = "ensemble"
)

// Service says which kind of replica hosts a model.
type Service string

// The services that host models.
const (
	ServiceModel      Service = "model"
	ServicePreprocess Service = "preprocess"
	ServiceEnsemble   Service = "ensemble"
)

// Version is one version of a model. It is never changed once it has been pushed.
type Version struct {
	Model  string `json:"model"`
	Number int    `json:"version"`
	// Revision is the digest of every other field, and so of the files too.
	Revision string  `json:"revision"`
	Runtime  Runtime `json:"runtime"`
	Service  Service `json:"service"`
	// Entry is the file that the runtime loads, relative to the model's folder.
	Entry   string        `json:"entry,omitempty"`
	Inputs  []tensor.Info `json:"inputs"`
	Outputs []tensor.Info `json:"outputs"`
	// Yields is the signature of one streamed response of a generator that may also be called for one answer. Each
	// request chooses. Outputs is then the gathered answer, with the same names, and Streaming is false.
	Yields []tensor.Info `json:"yields,omitempty"`
	// Typed is set if callers send and get plain values.
	Typed *Typed `json:"typed,omitempty"`
	// Reshapes has the tensors whose shapes the model itself sees otherwise.
	Reshapes Reshapes `json:"reshapes,omitzero"`
	// Batch is nil when a request must arrive whole.
	Batch *Batch `json:"batch,omitempty"`
	// Instances is how many copies of the model one replica runs. 0 means one for each CPU.
	Instances int `json:"instances"`
	// Concurrency is how many runs one instance has in progress at once. 0 leaves that to the loaded model.
	Concurrency int `json:"concurrency,omitempty"`
	// Timeout is how long one run for live requests may take before it counts as hung.
	Timeout    time.Duration    `json:"timeout"`
	Queue      Queue            `json:"queue"`
	Tasks      Tasks            `json:"tasks"`
	Parameters infer.Parameters `json:"parameters,omitempty"`
	// Ordered means that each caller's requests are answered in the order it sent them.
	Ordered bool `json:"ordered,omitempty"`
	// Streaming means that a request has any number of responses.
	Streaming bool `json:"streaming,omitempty"`
	// Sequence is set if requests belong to sequences. An ensemble has these three from its steps.
	Sequence *Sequence `json:"sequence,omitempty"`
	// Cache is nil unless callers are to keep the answers.
	Cache *Cache `json:"cache,omitempty"`
	// Python is the version of Python that the model asks for, such as "3.12" or ">=3.11". Empty means any.
	Python string `json:"python,omitempty"`
	// Warmup is a file with a request body that each instance answers before it takes work.
	Warmup string `json:"warmup,omitempty"`
	// Op and With are a built-in operation's name and completed options. See Operation.
	Op       string          `json:"op,omitempty"`
	With     json.RawMessage `json:"with,omitempty"`
	Ensemble *Ensemble       `json:"ensemble,omitempty"`
	// GPU is nil for a model that computes on the CPU.
	GPU *GPU `json:"gpu,omitempty"`
	// Labels names the classes of outputs, for callers who ask for a classification.
	Labels map[string][]string `json:"labels,omitempty"`
	// Triton is set if the version was read from a Triton repository.
	Triton *Triton `json:"triton,omitempty"`
	// Files are stored in the mesh, and HubFiles are fetched by each replica. Both are sorted by path.
	Files    []File    `json:"files,omitempty"`
	HubFiles []HubFile `json:"hub_files,omitempty"`
}

// Batch declares that dimension 0 is independent rows, one out for each one in.
type Batch struct {
	MaxRows int `json:"max_rows"`
	// MaxWait is how long a batch that is not full waits for more requests.
	MaxWait time.Duration `json:"max_wait,omitempty"`
	// Pad gives, for each input whose dimension 1 may be lengthened, the value to fill it with.
	Pad map[string]float64 `json:"pad,omitempty"`
	// Trim gives, by output, the dimensions that are as long as the padded inputs. The output's other
	// dimensions do not depend on that length. At load, an ONNX file's dimension names add to it.
	Trim map[string][]int `json:"trim,omitempty"`
	// Probe means that nobody declared this: it holds only if the graph and a probe at load confirm it.
	Probe bool `json:"probe,omitempty"`
	// MaxPositions, unless 0, bounds the rows times the padded length of a merged run. A replica sets it at load, from its CPUs.
	MaxPositions int `json:"-"`
}

// LargeWeights is the size of an ONNX model's files from which computing costs far more than a request's way to the model.
// Every run of a dense model reads all of its weights, which for this many takes some hundred microseconds.
const LargeWeights = 4 << 20

// GPU is what one replica of a version needs of each of its devices.
type GPU struct {
	// Memory is in bytes, for all instances together. It may be 0 if Exclusive is set.
	Memory int64 `json:"memory,omitempty"`
	// Exclusive holds a whole device.
	Exclusive bool `json:"exclusive,omitempty"`
	// Optional uses the CPU on a host where no device could ever do.
	Optional bool `json:"optional,omitempty"`
	// Count is how many devices it needs at once. It is 0 for one.
	Count int `json:"count,omitempty"`
}

// Devices is how many are needed at once.
func (g GPU) Devices() int { return max(g.Count, 1) }

// Triton is what a config.pbtxt tells clients, and no other field holds.
type Triton struct {
	// MaxBatchSize is as written. For an ensemble it only says whether dimension 0 is rows.
	MaxBatchSize int `json:"max_batch_size,omitempty"`
	// Formats has FORMAT_NHWC or FORMAT_NCHW for each input that states one.
	Formats map[string]string `json:"formats,omitempty"`
	// Merges means that dynamic_batching, or `batch` in model.yaml, asks for requests to be merged.
	Merges bool `json:"merges,omitempty"`
	// Ragged names the inputs whose shapes may differ within a list.
	Ragged []string `json:"ragged,omitempty"`
	// Levels are priority_levels and default_priority_level.
	Levels Levels `json:"levels,omitzero"`
}

// Sequence bounds a model's open sequences. An ensemble's is empty, since its steps hold the state.
type Sequence struct {
	// Idle is how long a sequence stays open without a request.
	Idle time.Duration `json:"idle,omitempty"`
	// MaxOpen is how many one instance holds.
	MaxOpen int `json:"max_open,omitempty"`
}

// Queue bounds the live requests of a model.
type Queue struct {
	MaxRequests int64 `json:"max_requests"`
	MaxBytes    int64 `json:"max_bytes"`
	// Timeout is the default, and the longest, time from acceptance to answer. For a stream, it bounds the wait for each response.
	Timeout time.Duration `json:"timeout"`
}

// Tasks governs the durable tasks of a model.
type Tasks struct {
	Attempts int `json:"attempts"`
	// Lenient means that nobody chose Attempts, which then counts only the failures that seem to be the task's own.
	Lenient bool `json:"lenient,omitempty"`
	// Timeout bounds one attempt.
	Timeout time.Duration `json:"timeout"`
	// Keep is how long a finished task stays.
	Keep time.Duration `json:"keep"`
	// MaxQueued bounds the unfinished tasks.
	MaxQueued int64 `json:"max_queued"`
	// MaxEnqueuedBytes bounds what was published for the model and has not become a task yet.
	MaxEnqueuedBytes int64 `json:"max_enqueued_bytes"`
}

// File is one file of a version's folder.
type File struct {
	// Path is relative, with forward slashes.
	Path string `json:"path"`
	// Digest is the SHA-256 of the content, in hex.
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

// VersionKey names a version across its revisions.
type VersionKey struct {
	Model  string
	Number int
}

// Key is for maps.
func (v *Version) Key() VersionKey { return VersionKey{v.Model, v.Number} }

// BatchNeedsProof reports whether Batch holds only where a replica finds the model's rows independent. That is so
// if nobody declared it, or only a max_batch_size did, which says what shapes a model takes and not that callers may share a run.
func (v *Version) BatchNeedsProof() bool {
	if v.Batch == nil {
		return false
	}
	return v.Batch.Probe || v.Runtime == RuntimeONNX && v.Triton != nil && !v.Triton.Merges && v.Batch.MaxRows > 1
}

// KeepsState reports whether the version's own replicas hold sequences, which an ensemble's do not.
func (v *Version) KeepsState() bool { return v.Sequence != nil && v.Runtime != RuntimeEnsemble }

// Seal sets Revision. It is the last change made to a version.
func (v *Version) Seal() error {
	v.Revision = ""
	text, err := json.Marshal(v)
	if err != nil {
		return fmt.Errorf("encoding %v: %w", v, err)
	}
	digest := sha256.Sum256(text)
	v.Revision = hex.EncodeToString(digest[:16])
	return nil
}

func (v *Version) String() string { return fmt.Sprintf("model %q version %d", v.Model, v.Number) }

// FieldError is a mistake in one key of model.yaml. Whoever read the file adds its name and line.
type FieldError struct {
	// Path leads to the key, as in {"with", "resize"} or {"outputs", "0", "from"}.
	Path    []string
	Message string
}

func (e *FieldError) Error() string { return e.Message }
