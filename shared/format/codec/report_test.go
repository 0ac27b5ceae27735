package codec_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func TestReportInAnswers(t *testing.T) {
	members := map[string][]string{"vote": {"b.y", "a.y"}, `a"b`: nil}
	timings := []infer.Timing{{Step: "a", Model: "small", Version: 3, StartMS: 0.5, QueueMS: 1, ComputeMS: 2}}
	const (
		membersText = `{"a\"b":[],"vote":["b.y","a.y"]}`
		timingsText = `[{"step":"a","model":"small","version":3,"start_ms":0.5,"queue_ms":1,"compute_ms":2}]`
	)
	v2Members, v2Timings := `"members":`+strconv.Quote(membersText), `"timings":`+strconv.Quote(timingsText)
	for _, test := range []struct {
		report      *infer.Report
		predict, v2 string
	}{
		{nil, ``, ``},
		{&infer.Report{Version: 9, ComputeMS: 1}, ``, ``},
		{&infer.Report{Members: members}, `,"members":` + membersText, `,"parameters":{` + v2Members + `}`},
		{&infer.Report{Timings: timings}, `,"timings":` + timingsText, `,"parameters":{` + v2Timings + `}`},
		{
			&infer.Report{Members: members, Timings: timings},
			`,"members":` + membersText + `,"timings":` + timingsText, `,"parameters":{` + v2Members + `,` + v2Timings + `}`,
		},
	} {
		require.Equal(t, `{"model":"m","version":2,"outputs":{}`+test.predict+`}`, answer(t, codec.Call{Report: test.report}))
		require.Equal(t, `{"model_name":"m","model_version":"2","outputs":[]`+test.v2+`}`,
			answer(t, codec.Call{Form: codec.V2, Report: test.report}))
	}
}
