package codec

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// appendPredictReport adds members to an open object.
func appendPredictReport(buf []byte, report *infer.Report) []byte {
	if report == nil {
		return buf
	}
	if len(report.Members) > 0 {
		buf = appendMembers(append(buf, `,"members":`...), report.Members)
	}
	if len(report.Timings) > 0 {
		buf = append(append(buf, `,"timings":`...), timingsText(report.Timings)...)
	}
	return buf
}

// appendV2Report writes JSON text in strings, since the protocol's parameters are scalars.
func appendV2Report(buf []byte, report *infer.Report) []byte {
	if report == nil || len(report.Members)+len(report.Timings)+len(report.Parameters) == 0 {
		return buf
	}
	buf = append(buf, `,"parameters":{`...)
	if own := report.Parameters; len(own) > len("{}") {
		buf = append(append(buf, own[1:len(own)-1]...), ',')
	}
	if len(report.Members) > 0 {
		buf = append(appendString(append(buf, `"members":`...), appendMembers(make([]byte, 0, 256), report.Members)), ',')
	}
	if len(report.Timings) > 0 {
		buf = appendString(append(buf, `"timings":`...), timingsText(report.Timings))
	}
	return append(bytes.TrimSuffix(buf, []byte(",")), '}')
}

// appendMembers avoids reflection, since every answer that involves a combine has members.
func appendMembers(buf []byte, members map[string][]string) []byte {
	steps := make([]string, 0, 8)
	for step := range members {
		steps = append(steps, step)
	}
	slices.Sort(steps)
	buf = append(buf, '{')
	for i, step := range steps {
		if i > 0 {
			buf = append(buf, ',')
		}
		buf = append(appendString(buf, step), ":["...)
		for j, member := range members[step] {
			if j > 0 {
				buf = append(buf, ',')
			}
			buf = appendString(buf, member)
		}
		buf = append(buf, ']')
	}
	return append(buf, '}')
}

func timingsText(timings []infer.Timing) []byte {
	text, err := json.Marshal(timings)
	if err != nil {
		// Only a time that is not finite fails, which is no reason to withhold the outputs.
		return []byte("null")
	}
	return text
}
