package tabular

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// packageOf has the packages that are installed because a file names their modules. A module's name is no
// package's name: anyone may publish a package called "features". So any other must be in the folder's requirements.
var packageOf = map[string]string{
	"catboost": "catboost", "category_encoders": "category-encoders", "cloudpickle": "cloudpickle", "dill": "dill",
	"feature_engine": "feature-engine", "imblearn": "imbalanced-learn", "lightgbm": "lightgbm", "mlxtend": "mlxtend",
	"polars": "polars", "pyarrow": "pyarrow", "sklearn": "scikit-learn", "sklego": "scikit-lego", "skops": "skops",
	"skrub": "skrub", "statsmodels": "statsmodels", "xgboost": "xgboost",
}

var (
	versionPattern = regexp.MustCompile(`^\d[\w.+]*$`)
	// xgboostLine finds the package in a list of requirements, or in pyproject.toml.
	xgboostLine = regexp.MustCompile(`(?im)(?:^\s*|["'])(xgboost(?:[-_]cpu)?)\s*(?:$|["'\[<>=!~;@#])`)
)

// origin is what survey.py finds in a file.
type origin struct {
	Modules []string `json:"modules"`
	// Versions are by top module. LightGBM's is only that of its format.
	Versions map[string]string `json:"versions"`
}

func (o origin) names(module string) bool {
	return slices.ContainsFunc(o.Modules, func(name string) bool { return name == module || strings.HasPrefix(name, module+".") })
}

// before reports whether a library saved the file in a version below the given one.
func (o origin) before(module string, limit ...int) bool {
	var numbers []int
	for part := range strings.SplitSeq(o.Versions[module], ".") {
		if number, err := strconv.Atoi(part); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers != nil && slices.Compare(numbers, limit) < 0
}

// environment is what a model needs besides its folder's own requirements.
type environment struct {
	// Pins are the versions that saved the file. Defaults yield to the folder.
	Pins     []string `json:"pins,omitempty"`
	Defaults []string `json:"defaults,omitempty"`
	// Python is the version that saved the file. It is required if the file has bytecode.
	Python   string `json:"python,omitempty"`
	Bytecode bool   `json:"bytecode,omitempty"`
}

func (e environment) requirements(v *spec.Version) pyenv.Requirements {
	r := pyenv.Requirements{Packages: e.Pins, Defaults: e.Defaults, Python: v.Python, PreferPython: e.Python}
	if e.Bytecode {
		r.Python = cmp.Or(v.Python, e.Python)
	}
	return r
}

func chooseEnvironment(s *source, o origin, folder fs.FS) (environment, error) {
	e := environment{Python: s.python, Bytecode: o.names("<bytecode>")}
	for module, version := range o.Versions {
		if !versionPattern.MatchString(version) {
			return e, fmt.Errorf("%s gives %.40q as its version of %s, so it is damaged; save it again", s.File, version, module)
		}
	}
	// By package, what follows its name.
	wanted := map[string]string{"pandas": ""}
	for module, name := range packageOf {
		if o.names(module) {
			wanted[name] = ""
		}
	}
	if o.names("xgboost.sklearn") || o.names("lightgbm.sklearn") {
		wanted["scikit-learn"] = ""
	}
	if _, comes := wanted["scikit-learn"]; !comes && s.Format == formatPickle {
		wanted["joblib"] = ""
	}
	if s.lz4 {
		wanted["lz4"] = ""
	}
	s.limitVersions(o, wanted)
	for _, module := range []string{"sklearn", formatCatBoost} {
		if version := o.Versions[module]; version != "" {
			delete(wanted, packageOf[module])
			e.Pins = append(e.Pins, packageOf[module]+"=="+version)
		}
	}
	if o.Versions[formatXGBoost] != "" {
		delete(wanted, formatXGBoost)
		e.Pins = append(e.Pins, xgboostPins(o, folder)...)
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		e.Defaults = append(e.Defaults, name+wanted[name])
	}
	listed, err := s.listedRequirements(folder)
	e.Defaults = slices.DeleteFunc(e.Defaults, func(line string) bool {
		return slices.ContainsFunc(listed, func(other string) bool { return packageName(other) == packageName(line) })
	})
	e.Defaults = append(e.Defaults, listed...)
	return e, err
}

// limitVersions narrows the packages whose exact versions the file does not hold.
func (s *source) limitVersions(o origin, wanted map[string]string) {
	oldLightGBM := o.before(formatLightGBM, 4) && s.Format != formatLightGBM
	switch {
	case versionPattern.MatchString(s.lightgbm):
		wanted[formatLightGBM] = "==" + s.lightgbm
	case oldLightGBM:
		wanted[formatLightGBM] = "<4"
	case o.names(formatLightGBM):
		wanted[formatLightGBM] = ">=4"
	}
	if o.names(formatXGBoost) && o.Versions[formatXGBoost] == "" {
		wanted[formatXGBoost] = "<3.1" // The last to read its old binary format, which has no version.
	}
	if versionPattern.MatchString(s.mlflow) {
		wanted["mlflow-skinny"] = "==" + s.mlflow
	}
	if version := o.Versions["skops"]; version != "" {
		wanted["skops"] = ">=" + version
	}
	// These were built before NumPy 2 and pandas 3, and do not say that they fail with them.
	if o.before("sklearn", 1, 4, 2) || o.before(formatXGBoost, 2, 1) || o.before(formatCatBoost, 1, 2, 8) || oldLightGBM {
		wanted["pandas"] = "<3"
		if !o.names("numpy._core") {
			wanted["numpy"] = "<2"
		}
	}
}

// xgboostPins prefers the build without CUDA, which is hundreds of megabytes smaller. The two packages hold the same
// module, so the one that the folder names is kept.
func xgboostPins(o origin, folder fs.FS) []string {
	pin := "==" + o.Versions[formatXGBoost]
	for _, list := range []string{"requirements.txt", "pyproject.toml"} {
		text, _ := readWrapper(folder, list) // Building the environment reports one that cannot be read.
		if found := xgboostLine.FindSubmatch(text); found != nil {
			return []string{string(found[1]) + pin}
		}
	}
	if o.before(formatXGBoost, 2, 1, 1) {
		return []string{"xgboost" + pin}
	}
	const small = `sys_platform == "linux" and platform_machine == "x86_64"`
	return []string{"xgboost-cpu" + pin + "; " + small, "xgboost" + pin + `; sys_platform != "linux" or platform_machine != "x86_64"`}
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*`)

func packageName(line string) string { return strings.ToLower(namePattern.FindString(line)) }

// listedRequirements returns the packages of an MLflow folder that lies below the model's, where pyenv does not look.
func (s *source) listedRequirements(folder fs.FS) (lines []string, err error) {
	if s.requirements == "" {
		return nil, nil
	}
	text, err := readWrapper(folder, s.requirements)
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		// XGBoost is pinned already, perhaps under its other name.
		if packageName(line) != "" && (s.Format == formatMLflow || !xgboostLine.MatchString(line)) {
			lines = append(lines, line)
		}
	}
	return lines, err
}
