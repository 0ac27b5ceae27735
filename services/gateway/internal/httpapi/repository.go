package httpapi

import (
	"net/http"

	"github.com/jetinfer/jetinfer/shared/infer"
)

func (a *api) modelConfig(http.ResponseWriter, *http.Request) error {
	return infer.Errorf(infer.Unsupported, "model configuration is not supported")
}

func (a *api) modelStatistics(http.ResponseWriter, *http.Request) error {
	return infer.Errorf(infer.Unsupported, "statistics are not supported")
}

func (a *api) repositoryIndex(http.ResponseWriter, *http.Request) error {
	return infer.Errorf(infer.Unsupported, "the repository index is not supported")
}
