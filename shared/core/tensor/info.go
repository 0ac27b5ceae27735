package tensor

import (
	"fmt"
	"strconv"
	"strings"
)

// Info describes one input or output in a model's signature.
type Info struct {
	Name     string   `json:"name"`
	Datatype Datatype `json:"datatype"`
	// Shape has -1 for dimensions of any size.
	Shape Shape `json:"shape"`
	// AnyRank marks a tensor whose model file states no shape. Shape is then [-1] and is not checked.
	AnyRank  bool `json:"any_rank,omitempty"`
	Optional bool `json:"optional,omitempty"`
	// ContentType is the media type of the elements of a Bytes tensor.
	ContentType string `json:"content_type,omitempty"`
}

// Check says how t differs from the description.
func (i Info) Check(t Tensor) error {
	if t.Boxed() {
		return fmt.Errorf("%q has rows that are null or differ in shape, which only a typed model takes or gives", i.Name)
	}
	if t.Datatype != i.Datatype {
		return fmt.Errorf("%q has datatype %v, expected %v", i.Name, t.Datatype, i.Datatype)
	}
	if !i.AnyRank && !i.Shape.Fits(t.Shape) {
		return fmt.Errorf("%q has shape %v, expected %v", i.Name, t.Shape, i.Shape)
	}
	return nil
}

// HasRows reports whether dimension 0 takes any size.
func (i Info) HasRows() bool { return len(i.Shape) > 0 && i.Shape[0] == -1 }

// FindInfo returns the description with the given name.
func FindInfo(infos []Info, name string) (Info, bool) {
	for _, info := range infos {
		if info.Name == name {
			return info, true
		}
	}
	return Info{}, false
}

// NameList returns the names of infos, in their order.
func NameList(infos []Info) []string {
	names := make([]string, len(infos))
	for i, info := range infos {
		names[i] = info.Name
	}
	return names
}

// Names lists the quoted names of infos, for messages.
func Names(infos []Info) string {
	names := make([]string, len(infos))
	for i, info := range infos {
		names[i] = strconv.Quote(info.Name)
	}
	return strings.Join(names, ", ")
}
