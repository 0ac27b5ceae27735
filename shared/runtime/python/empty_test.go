package python_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func TestEmptyOutputsTakeTheDeclaredShape(t *testing.T) {
	t.Parallel()
	infos := everyDatatype()
	for i := range infos {
		infos[i].Shape = tensor.Shape{-1, 4}
	}
	for name, shape := range map[string]tensor.Shape{"rows": {-1, -1, 4}, "one": {1, -1, 4}, "fixed": {2, 4}} {
		infos = append(infos, tensor.Info{Name: name, Datatype: tensor.FP32, Shape: shape, Optional: true})
	}
	f := newFixture(t, evaluator, infos...).load(t)
	wants := map[string]tensor.Shape{
		"dict(rows=[[], []])": {2, 0, 4}, "dict(rows=[])": {0, 0, 4}, "dict(one=[])": {1, 0, 4}, "dict(one=[[]])": {1, 0, 4},
		// These stay wrong, for the check of the signature to refuse.
		"dict(fixed=[])": {0}, "dict(FP32=[[]])": {1, 0}, "dict(FP32=np.empty((0, 5)))": {0, 5},
	}
	for _, info := range everyDatatype() {
		for _, empty := range []string{"[]", "()", "np.array([])", "np.array([], np.float32)"} {
			wants[fmt.Sprintf("dict(%s=%s)", info.Name, empty)] = tensor.Shape{0, 4}
		}
	}
	for result, want := range wants {
		outputs, err := f.Run(t.Context(), code(result))
		require.NoError(t, err, result)
		require.Equal(t, want, outputs[0].Shape, result)
	}
}
