package httpapi

import (
	"net/http"
	"regexp"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// These paths belong to the extensions of Triton that jetinfer does not have.
var (
	sharedMemoryPath = regexp.MustCompile(`^/v2/(system|cuda)sharedmemory/`)
	tracePath        = regexp.MustCompile(`^/v2/(models/[^/]+/(versions/[^/]+/)?)?trace/setting$`)
	loadPath         = regexp.MustCompile(`^/v2/repository/models/[^/]+/(un)?load$`)
)

// These are calls of KServe's V1 protocol. They also fit the route of one model, which takes only GET.
var (
	kserveV1Path = regexp.MustCompile(`^/v1/models/[^/]+:(predict|explain)$`)
	explainPath  = regexp.MustCompile(`^/v1/models/[^/]+:explain$`)
)

var errExplain = infer.Errorf(infer.Unsupported, "KServe's :explain is not supported; serve the explainer as a model, and call its :predict")

// noRoute tells a feature that is not built from a mistyped path.
func noRoute(_ http.ResponseWriter, r *http.Request) error {
	switch path := r.URL.Path; {
	case sharedMemoryPath.MatchString(path):
		return infer.Errorf(infer.Unsupported, "shared memory is not supported, since a replica may be on another host; send tensors in the body")
	case tracePath.MatchString(path):
		return infer.Errorf(infer.Unsupported, "trace settings are not supported; send a traceparent header, or add ?timings=true to a call")
	case path == "/v2/logging":
		return infer.Errorf(infer.Unsupported, "log settings are not supported; start each process with --log-level")
	case loadPath.MatchString(path):
		return infer.Errorf(infer.Unsupported, "loading and unloading by request is not supported; use `jetinfer push` and `jetinfer remove`")
	default:
		return infer.Errorf(infer.NotFound, "there is no route %.200q; GET /api/models lists the models, and POST /api/models/NAME/predict calls one", path)
	}
}
