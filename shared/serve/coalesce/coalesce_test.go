package coalesce_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/serve/coalesce"
)

func TestWhatArrivesDuringAFlushGoesTogether(t *testing.T) {
	flushing, resume := make(chan struct{}), make(chan struct{})
	flushed := map[string][][]int{}
	p := coalesce.New(func(key string, items []int) {
		if flushed[key] = append(flushed[key], slices.Clone(items)); items[0] == 1 {
			close(flushing)
			<-resume
		}
	})
	p.Wait()

	p.Add("a", 1)
	<-flushing
	p.Add("a", 2)
	p.Add("b", 3)
	p.Add("a", 4)
	close(resume)
	p.Wait()
	p.Add("b", 5)
	p.Wait()
	require.Equal(t, map[string][][]int{"a": {{1}, {2, 4}}, "b": {{3}, {5}}}, flushed)
}
