package spec

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// optionError is a mistake in the key of `with` that the message then names.
func optionError(key, format string, args ...any) *FieldError {
	return &FieldError{Path: []string{"with", key}, Message: key + " " + fmt.Sprintf(format, args...)}
}

// declarationError is a mistake in one entry of `inputs` or `outputs`.
func declarationError(list string, index int, key, format string, args ...any) *FieldError {
	return &FieldError{Path: []string{list, strconv.Itoa(index), key}, Message: fmt.Sprintf(format, args...)}
}

// chooseOption checks that an option is one of its choices, the first of which is its default.
func chooseOption[T ~string](key string, value *T, choices ...T) error {
	if *value == "" {
		*value = choices[0]
	}
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
		if strings.EqualFold(names[i], string(*value)) {
			*value = choice
			return nil
		}
	}
	return optionError(key, "is %q; use one of %s", *value, strings.Join(names, ", "))
}

// countOption checks that an option is from 1 to limit, and replaces 0 with its default.
func countOption(key string, value *int, fallback, limit int) error {
	if *value == 0 {
		*value = fallback
	}
	if *value < 1 || *value > limit {
		return optionError(key, "is %d; it must be from 1 to %d", *value, limit)
	}
	return nil
}

// fileOption cleans the name of a file that an option refers to, and checks that it is there.
func fileOption(key string, name *string, files fs.FS) error {
	*name = FileName(*name, files)
	if !fs.ValidPath(*name) {
		return optionError(key, "names %q, which is outside the model's folder", *name)
	}
	switch info, err := fs.Stat(files, *name); {
	case errors.Is(err, fs.ErrNotExist), err == nil && info.IsDir():
		return optionError(key, "names %q, but the model's folder has no such file", *name)
	case err != nil:
		return optionError(key, "names %q, which cannot be read: %v", *name, err)
	default:
		return nil
	}
}

// FileName returns the plain form of a path in the model's folder. Backslashes
// separate folders, as on Windows, unless a file has them in its name.
func FileName(name string, files fs.FS) string {
	if _, err := fs.Stat(files, path.Clean(name)); err != nil {
		name = strings.ReplaceAll(name, `\`, "/")
	}
	return path.Clean(name)
}

// acceptInput returns an operation's input, narrowed by what model.yaml declared
// for it: sizes after dimension 0, a content type, or one of the other datatypes.
func acceptInput(v *Version, input tensor.Info, others ...tensor.Datatype) tensor.Info {
	declared, ok := tensor.FindInfo(v.Inputs, input.Name)
	if !ok {
		return input
	}
	if slices.Contains(others, declared.Datatype) {
		input.Datatype = declared.Datatype
	}
	if input.Shape.Fits(declared.Shape) {
		for i := 1; i < len(input.Shape); i++ {
			input.Shape[i] = max(input.Shape[i], declared.Shape[i])
		}
	}
	input.Optional = input.Optional && declared.Optional
	input.ContentType = declared.ContentType
	return input
}

// setSignature gives v an operation's signature, unless model.yaml declared something that it breaks.
func setSignature(v *Version, op string, inputs, outputs []tensor.Info) error {
	if err := checkDeclarations(op, "inputs", v.Inputs, inputs); err != nil {
		return err
	}
	if err := checkDeclarations(op, "outputs", v.Outputs, outputs); err != nil {
		return err
	}
	v.Inputs, v.Outputs = inputs, outputs
	return nil
}

// checkDeclarations lets a declaration leave out its datatype or its shape.
func checkDeclarations(op, list string, declarations, actual []tensor.Info) error {
	for i, declared := range declarations {
		info, ok := tensor.FindInfo(actual, declared.Name)
		switch {
		case !ok:
			return declarationError(list, i, "name", "the %s operation has no %q among its %s; it has %s",
				op, declared.Name, list, tensor.Names(actual))
		case declared.Datatype.Valid() && declared.Datatype != info.Datatype:
			return declarationError(list, i, "datatype", "%q is declared as %v, but this %s operation has %v; leave %s out to use its own",
				info.Name, declared.Datatype, op, info.Datatype, list)
		case declared.Shape != nil && !declared.AnyRank && !info.Shape.Within(declared.Shape):
			return declarationError(list, i, "shape", "%q is declared with shape %v, but this %s operation has %v; leave %s out to use its own",
				info.Name, declared.Shape, op, info.Shape, list)
		case declared.Optional && !info.Optional:
			return declarationError(list, i, "optional", "%q cannot be optional in the %s operation", info.Name, op)
		}
	}
	return nil
}
