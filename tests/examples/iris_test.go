package examples

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const irisTolerance = 1e-4

// irisFlower has scikit-learn's own probabilities from each version's algorithm.
type irisFlower struct {
	ID                 int
	Version1, Version2 []float64
}

func (f irisFlower) best() []float64 {
	if slices.Max(f.Version2) > slices.Max(f.Version1) {
		return f.Version2
	}
	return f.Version1
}

func TestIrisExample(t *testing.T) {
	t.Parallel()
	var flowers []irisFlower
	require.NoError(t, json.Unmarshal([]byte(mesh.Read(t, "tests/testdata/iris/reference.json")), &flowers))
	require.Len(t, flowers, 150)
	store, stopStore := irisStartStore(t)
	m := mesh.Up(t, irisCopy(t, store))

	t.Run("the printed curl line works", func(t *testing.T) {
		body, err := exec.Command("sh", "-c", m.Broker.Await(`(curl .*)\n`)).Output()
		require.NoError(t, err)
		irisRequire(t, []irisFlower{flowers[0], flowers[50], flowers[100]}, mesh.Answer{Status: 200, Body: string(body)})
	})

	t.Run("each version wins by more than the tolerance somewhere", func(t *testing.T) {
		var leads []float64
		for _, flower := range flowers {
			leads = append(leads, slices.Max(flower.Version1)-slices.Max(flower.Version2))
		}
		require.Greater(t, slices.Max(leads), 100*irisTolerance)
		require.Less(t, slices.Min(leads), -100*irisTolerance)
	})

	t.Run("all flowers in one request", func(t *testing.T) {
		var ids []string
		for _, flower := range flowers {
			ids = append(ids, fmt.Sprint(flower.ID))
		}
		irisRequire(t, flowers, m.Predict("iris", `{"id": [`+strings.Join(ids, ",")+`]}`))
	})

	t.Run("each flower from a caller of its own", func(t *testing.T) {
		answers := make([]mesh.Answer, len(flowers))
		var callers errgroup.Group
		callers.SetLimit(32)
		for i, flower := range flowers {
			callers.Go(func() error {
				answers[i] = m.Predict("iris", fmt.Sprintf(`{"id": %d}`, flower.ID))
				return nil
			})
		}
		require.NoError(t, callers.Wait())
		for i := range flowers {
			irisRequire(t, flowers[i:i+1], answers[i])
		}
	})

	t.Run("an unknown id is named", func(t *testing.T) {
		mesh.RequireError(t, m.Predict("iris", `{"id": [1, 151]}`), 400, "invalid_input", "151")
	})

	t.Run("a store that is down is blamed", func(t *testing.T) {
		stopStore()
		mesh.RequireError(t, m.Predict("iris", `{"id": 1}`), 503, "unavailable", "store")
	})
	m.Broker.Stop()
}

// irisStartStore runs the example's feature store on a free port.
func irisStartStore(t *testing.T) (address string, stop func()) {
	t.Helper()
	store := mesh.Tie(t, exec.Command("python3", mesh.Path("examples/iris/store.py"), "--port", "0"))
	var log strings.Builder
	store.Stderr = &log
	stdout, err := store.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, store.Start())
	stop = func() {
		_ = store.Process.Kill() // It may have been stopped already.
		_ = store.Wait()
	}
	t.Cleanup(stop)
	greeting, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		stop()
		require.FailNow(t, "the store did not start", log.String())
	}
	address = regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(greeting)
	require.NotEmpty(t, address, greeting)
	return address, stop
}

// irisCopy copies the example, with its http operation pointed at store.
func irisCopy(t *testing.T, store string) string {
	t.Helper()
	const file, defaultStore = "measurements/model.yaml", "127.0.0.1:8100"
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(mesh.Path("examples/iris"))))
	original := mesh.Read(t, "examples/iris/"+file)
	require.Contains(t, original, defaultStore)
	mesh.Write(t, dir, map[string]string{file: strings.ReplaceAll(original, defaultStore, store)})
	return dir
}

// irisRequire requires, for each flower, the answer of the more confident version.
func irisRequire(t *testing.T, flowers []irisFlower, answer mesh.Answer) {
	t.Helper()
	names := []string{"setosa", "versicolor", "virginica"}
	species := mesh.Output[[]string](t, answer, "species")
	scores := mesh.Output[[]float64](t, answer, "score")
	probabilities := mesh.Output[[][]float64](t, answer, "probabilities")
	require.Len(t, species, len(flowers))
	for i, flower := range flowers {
		want := flower.best()
		require.InDeltaSlice(t, want, probabilities[i], irisTolerance, "flower %d", flower.ID)
		require.InDelta(t, slices.Max(want), scores[i], irisTolerance, "flower %d", flower.ID)
		require.Equal(t, names[slices.Index(want, slices.Max(want))], species[i], "flower %d", flower.ID)
	}
}
