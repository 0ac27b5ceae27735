package modeldir

import (
	"cmp"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const maxReplicas, maxDevices = 1000, 64

type gpuConfig struct {
	Memory    *byteSize `json:"memory"`
	Exclusive bool      `json:"exclusive"`
	Optional  bool      `json:"optional"`
	Count     *int      `json:"count"`
}

type scaleConfig struct {
	Min *int `json:"min"`
	Max *int `json:"max"`
}

// setGPU needs the service and the number of instances.
func (b *Builder) setGPU() error {
	c := b.config.GPU
	switch {
	case c == nil && b.guessGPU && b.Service == spec.ServiceModel:
		return b.guessGPUMemory()
	case c == nil && b.GPUMemory > 0 && b.Service == spec.ServiceModel:
		b.GPU = &spec.GPU{Memory: int64(b.Instances) * b.GPUMemory, Optional: true}
		return nil
	case c == nil:
		return nil
	case b.Service != spec.ServiceModel:
		return failf(at("gpu"), "is for the model service, and this model runs on the %s service, which never uses a GPU", b.Service)
	case c.Memory == nil && !c.Exclusive:
		return failf(at("gpu"), "needs memory, as in {memory: 6GiB}, or exclusive: true")
	case c.Exclusive && b.Instances != 1:
		return failf(at("instances"), "is %d, but gpu.exclusive runs one batch at a time", b.Instances)
	}
	var memory byteSize
	var count int
	err := cmp.Or(
		setWithin(&memory, c.Memory, at("gpu", "memory"), mebibyte, 4096*gibibyte),
		setWithin(&count, c.Count, at("gpu", "count"), 1, maxDevices),
	)
	b.GPU = &spec.GPU{Memory: int64(memory), Exclusive: c.Exclusive, Optional: c.Optional}
	if err != nil || count <= 1 {
		return err
	}
	if b.Runtime != spec.RuntimePython && b.Runtime != spec.RuntimeEngine {
		return failf(at("gpu", "count"), "is %d, but a model of runtime %s computes on one GPU; run more replicas to use more", count, b.Runtime)
	}
	b.GPU.Count = count
	return nil
}

// guessGPUMemory is for a Triton model, which asks for a GPU without saying how much of it.
// An instance gets 1 GiB for CUDA itself, twice its files, and room for a full batch's activations.
func (b *Builder) guessGPUMemory() error {
	const activationsPerInput, mostActivations = 32, 8 * gibibyte
	rows := byteSize(1)
	if b.Batch != nil {
		rows = byteSize(b.Batch.MaxRows)
	}
	numbers := slices.DeleteFunc(slices.Clone(b.Inputs), func(info tensor.Info) bool { return info.Datatype == tensor.Bytes })
	each := gibibyte + min(activationsPerInput*rows*rowBytes(numbers, gibibyte), mostActivations)
	size, err := b.modelSize()
	if err != nil {
		return err
	}
	each += 2 * size
	const step = 256 * mebibyte
	b.GPU = &spec.GPU{Memory: int64(b.Instances) * int64((each+step-1)/step*step), Optional: true}
	return nil
}

func setScale(model *spec.Model, c *scaleConfig) error {
	if c == nil {
		return nil
	}
	if c.Max == nil {
		return failf(at("scale"), "needs max, as in {min: 0, max: 4}")
	}
	model.Scale = spec.Scale{Min: 1}
	return cmp.Or(
		setWithin(&model.Scale.Max, c.Max, at("scale", "max"), 1, maxReplicas),
		setWithin(&model.Scale.Min, c.Min, at("scale", "min"), 0, *c.Max),
	)
}
