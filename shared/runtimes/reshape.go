package runtimes

import (
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
)

// reshaping loads v's instances with the signature that the model's file has, and gives them the one that callers see.
func reshaping(v *spec.Version, load func(*spec.Version) ([]infer.Runner, error)) ([]infer.Runner, error) {
	return load(v)
}
