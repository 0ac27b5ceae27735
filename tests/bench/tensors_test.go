//go:build bench

package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	// imageFloats is the size of 3 × 224 × 224 pixels.
	imageFloats   = 150528
	tensorCallers = 8
)

func (c *contest) largeTensor(t *testing.T) {
	files := map[string]string{"chain/model.yaml": chainOf(fmt.Sprint(imageFloats), "a", "b", "c")}
	for _, name := range []string{"a", "b", "c"} {
		files[name+"/model.onnx"], files[name+"/model.yaml"] = mesh.Read(t, "tests/bench/testdata/models/large.onnx"), "batch: true\n"
	}
	samples := tensorSamples(func(x float32) float32 { return x })
	echo := only(echoRow, func(t *testing.T) (*runner, error) {
		url, pid := startRole(t, echoRole)
		return await(t, target{url: url, contentType: binaryType, samples: samples}, newTree(t, pid))
	})
	entrants := append(inLayouts("", mesh.Folder(t, files), aimAtChain(samples)), echo)
	c.judge(largeChainGoal, c.measure(t, largeChainGoal.work, entrants, tensorCallers))
}

// largePipeline has only Triton for a peer, since the others have no pipelines or no binary tensors.
func (c *contest) largePipeline(t *testing.T) {
	w := work{steps: pipelineWork().steps, width: imageFloats, tensors: tensorSamples(func(x float32) float32 { return -(2*x + 1) })}
	triton := slices.DeleteFunc(w.onPeers(), func(e entrant) bool { return e.name != tritonRow })
	entrants := append(inLayouts("", w.folder(t), aimAtChain(w.tensors)), triton...)
	c.judge(largePipelineGoal, c.measure(t, largePipelineGoal.work, entrants, tensorCallers))
}

func aimAtChain(samples []*sample) func(*testing.T, *mesh.Mesh) target {
	return func(_ *testing.T, m *mesh.Mesh) target {
		return target{url: m.HTTP + "/v2/models/chain/infer", contentType: binaryType, samples: samples}
	}
}

// tensorSamples expect the effect on each number of a tensor, at the end of the answer.
func tensorSamples(effect func(float32) float32) (samples []*sample) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 16 {
		var x, y []byte
		for range imageFloats {
			number := random.Float32()
			x = binary.LittleEndian.AppendUint32(x, math.Float32bits(number))
			y = binary.LittleEndian.AppendUint32(y, math.Float32bits(effect(number)))
		}
		s := &sample{every: true, check: func(answer []byte) error {
			if !bytes.HasSuffix(answer, y) {
				return errors.New("want another tensor")
			}
			return nil
		}}
		s.body, s.jsonSize = mesh.BinaryBody(x)
		samples = append(samples, s)
	}
	return samples
}
