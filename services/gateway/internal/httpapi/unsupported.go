package httpapi

import (
	"net/http"
	"regexp"

	"github.com/jetinfer/jetinfer/services/gateway/internal/regions"
	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// These paths belong to the extensions of Triton that jetinfer does not have.
var (
	cudaPath  = regexp.MustCompile(`^/v2/cudasharedmemory/`)
	tracePath = regexp.MustCompile(`^/v2/(models/[^/]+/(versions/[^/]+/)?)?trace/setting$`)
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
	case cudaPath.MatchString(path):
		return regions.ErrCUDA
	case tracePath.MatchString(path):
		return infer.Errorf(infer.Unsupported, "trace settings are not supported; send a traceparent header, or add ?timings=true to a call")
	case path == "/v2/logging":
		return infer.Errorf(infer.Unsupported, "log settings are not supported; start each process with --log-level")
	default:
		return infer.Errorf(infer.NotFound, "there is no route %.200q; GET /api/models lists the models, and POST /api/models/NAME/predict calls one", path)
	}
}
