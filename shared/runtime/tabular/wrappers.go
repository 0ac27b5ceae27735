package tabular

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

const maxWrapperSize = 1 << 20

var (
	implementationPattern = regexp.MustCompile(`^mlserver_(sklearn|xgboost|lightgbm|catboost|mlflow)\.`)
	seriesPattern         = regexp.MustCompile(`^3\.\d+`)
)

func readWrapper(folder fs.FS, name string) ([]byte, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxWrapperSize+1))
	if len(data) > maxWrapperSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", name, maxWrapperSize)
	}
	return charset.Convert(data), err
}

// followMLServer reads model-settings.json, and returns the file that it points to.
func (s *source) followMLServer(files *modeldir.FileSet, name string) (string, error) {
	data, err := readWrapper(files, name)
	if err != nil {
		return "", err
	}
	uri, err := s.readMLServer(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	target := path.Join(path.Dir(name), strings.TrimPrefix(uri, "file://"))
	if files.Has(target) && target != name && !path.IsAbs(uri) {
		return target, nil
	}
	if files.Has(path.Join(target, mlflowFile)) {
		return path.Join(target, mlflowFile), nil
	}
	found := savedFiles(files, target)
	// MLServer looks only for the usual names.
	if slices.ContainsFunc(found, hasUsualName) {
		found = slices.DeleteFunc(found, func(name string) bool { return !hasUsualName(name) })
	}
	if len(found) == 0 && uri != "" {
		return "", fmt.Errorf("%s: parameters.uri is %q, but the model's folder has no saved model there; copy it in, and give its path from there", name, uri)
	}
	return only(found)
}

func (s *source) readMLServer(data []byte) (uri string, err error) {
	var file struct {
		Implementation string
		Parameters     struct{ URI string }
		Inputs         []declaration
		MaxBatchSize   int `json:"max_batch_size"`
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return "", err
	}
	if file.Implementation != "" && !implementationPattern.MatchString(file.Implementation) {
		return "", fmt.Errorf("the implementation %s is not one that jetinfer has (mlserver_sklearn, mlserver_xgboost, mlserver_lightgbm, "+
			"mlserver_catboost and mlserver_mlflow); add a model.py with a class Model", file.Implementation)
	}
	// MLServer loads XGBoost's files into its estimators, whatever saved them.
	s.AsEstimator, s.Metadata = strings.HasPrefix(file.Implementation, "mlserver_xgboost."), file.Inputs
	if file.MaxBatchSize > 1 {
		s.maxRows = min(file.MaxBatchSize, mostRows)
	}
	return file.Parameters.URI, nil
}

// followMLflow reads MLmodel. It returns the library's own file where it knows the flavor, since that also gives probabilities.
func (s *source) followMLflow(files *modeldir.FileSet, name string) (string, error) {
	data, err := readWrapper(files, name)
	if err != nil {
		return "", err
	}
	file, err := s.readMLflow(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	s.code = path.Join(path.Dir(name), s.code)
	if requirements := path.Join(path.Dir(name), "requirements.txt"); path.Dir(name) != "." && files.Has(requirements) {
		s.requirements = requirements
	}
	if s.Format == formatMLflow {
		return name, nil
	}
	file = path.Join(path.Dir(name), file)
	if !files.Has(file) {
		return "", fmt.Errorf("%s names %s, which is not in the model's folder; copy the whole folder that MLflow saved", name, file)
	}
	return file, nil
}

func (s *source) readMLflow(data []byte) (file string, err error) {
	var model struct {
		Flavors map[string]struct {
			LoaderModule  string `yaml:"loader_module"`
			PythonVersion string `yaml:"python_version"`
			PythonModel   string `yaml:"python_model"`
			PredictFn     string `yaml:"predict_fn"`
			PickledModel  string `yaml:"pickled_model"`
			ModelClass    string `yaml:"model_class"`
			LGBVersion    string `yaml:"lgb_version"`
			Data          any    `yaml:"data"`
		} `yaml:"flavors"`
		Signature struct {
			Inputs string `yaml:"inputs"`
		} `yaml:"signature"`
		Version string `yaml:"mlflow_version"`
	}
	if err := yaml.Unmarshal(data, &model); err != nil {
		return "", err
	}
	function, generic := model.Flavors["python_function"]
	s.Signature, s.python = model.Signature.Inputs, seriesPattern.FindString(function.PythonVersion)
	for _, library := range []string{"sklearn", formatXGBoost, formatLightGBM, formatCatBoost} {
		flavor, has := model.Flavors[library]
		own := !generic || function.LoaderModule == "mlflow."+library && slices.Contains([]string{"", "predict", "predict_proba"}, function.PredictFn)
		if data, _ := flavor.Data.(string); has && own {
			s.AsEstimator, s.lightgbm = strings.HasPrefix(flavor.ModelClass, "xgboost.sklearn."), flavor.LGBVersion
			return cmp.Or(flavor.PickledModel, data), nil
		}
	}
	if !generic {
		return "", errors.New("it has no flavor python_function, so MLflow cannot serve it either; add a model.py with a class Model")
	}
	s.Format, s.mlflow, s.code = formatMLflow, model.Version, function.PythonModel
	return "", nil
}
