package graph

import (
	"cmp"
	"fmt"
	"math"
	"reflect"

	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/vm/runtime"
)

// functionNames lists all that a condition may call. The work of each must be one that cost foretells.
func functionNames() []string {
	return []string{
		"len", "max", "min", "argmax", "mean", "sum", "sort", "abs", "ceil", "floor", "round", "int", "float",
		"lower", "upper", "all", "any", "none", "count", "filter", "map",
	}
}

// ownFunctions adds argmax. It replaces the library's max and min, whose results
// have no type to check and which allocate for every element.
func ownFunctions() conf.FunctionsTable {
	extreme := func(name string, sign int) *builtin.Function {
		return &builtin.Function{
			Name: name,
			Func: func(arguments ...any) (any, error) {
				_, value, err := pick(arguments, sign)
				return value, err
			},
			Validate: func(arguments []reflect.Type) (reflect.Type, error) { return extremeType(name, arguments) },
		}
	}
	return conf.FunctionsTable{
		"max":    extreme("max", 1),
		"min":    extreme("min", -1),
		"argmax": {Name: "argmax", Func: argmax, Validate: argmaxType},
	}
}

func argmax(arguments ...any) (any, error) {
	if reflect.ValueOf(arguments[0]).Kind() != reflect.Slice {
		return nil, fmt.Errorf("argmax takes a list, not %T", arguments[0])
	}
	index, _, err := pick(arguments[0], 1)
	return index, err
}

// pick finds the highest number at any depth, or the lowest if sign is -1, and the first item
// that has it. NaN loses to any other number. Without a number the result is -1 and nil.
func pick(value any, sign int) (index int, picked any, err error) {
	switch value := value.(type) {
	case int, float64:
		return 0, value, nil
	case []int:
		index, picked = pickNumber(value, sign)
		return index, picked, nil
	case []float64:
		index, picked = pickNumber(value, sign)
		return index, picked, nil
	case []any:
		index = -1
		for i, item := range value {
			_, number, err := pick(item, sign)
			if err != nil {
				return 0, nil, err
			}
			if number != nil && (picked == nil || beats(number, picked, sign)) {
				index, picked = i, number
			}
		}
		return index, picked, nil
	}
	return 0, nil, fmt.Errorf("expected numbers, not %T", value)
}

func beats(a, b any, sign int) bool {
	if math.IsNaN(runtime.ToFloat64(b)) {
		return !math.IsNaN(runtime.ToFloat64(a))
	}
	if sign < 0 {
		return runtime.Less(a, b)
	}
	return runtime.More(a, b)
}

func pickNumber[T int | float64](numbers []T, sign int) (int, any) {
	if len(numbers) == 0 {
		return -1, nil
	}
	best := 0
	for i, number := range numbers {
		if !math.IsNaN(float64(number)) && (cmp.Compare(number, numbers[best]) == sign || math.IsNaN(float64(numbers[best]))) {
			best = i
		}
	}
	return best, numbers[best]
}

func extremeType(name string, arguments []reflect.Type) (reflect.Type, error) {
	if len(arguments) == 0 {
		return nil, fmt.Errorf("%s takes a list or several numbers", name)
	}
	var result reflect.Type
	for _, argument := range arguments {
		element := argument
		for element != nil && element.Kind() == reflect.Slice {
			element = element.Elem()
		}
		if !isUnknown(element) && element.Kind() != reflect.Int && element.Kind() != reflect.Float64 {
			return nil, fmt.Errorf("%s takes numbers, not %v", name, argument)
		}
		if isUnknown(element) || (result != nil && result != element) {
			element = reflect.TypeFor[any]()
		}
		result = element
	}
	return result, nil
}

func argmaxType(arguments []reflect.Type) (reflect.Type, error) {
	if len(arguments) != 1 || (!isUnknown(arguments[0]) && arguments[0].Kind() != reflect.Slice) {
		return nil, fmt.Errorf("argmax takes one list, not %v", arguments)
	}
	_, err := extremeType("argmax", arguments)
	return reflect.TypeFor[int](), err
}

func isUnknown(t reflect.Type) bool { return t == nil || t.Kind() == reflect.Interface }

func isBoolean(t reflect.Type) bool { return t.Kind() == reflect.Bool }
