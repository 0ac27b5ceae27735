package pyenv

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// passVariable lists further variables for installers, since a package's build may read any.
const passVariable = "JETINFER_INSTALLER_ENV"

var (
	// accessPattern matches the variables by which installers reach their sources. These may hold credentials.
	accessPattern = regexp.MustCompile(`^(` +
		`(PIP|UV|KEYRING|PYTHON_KEYRING)_.*|(?i:(HTTPS?|ALL|FTP|NO)_PROXY)|NETRC|SSH_(AUTH_SOCK|ASKPASS)|DBUS_SESSION_BUS_ADDRESS|` +
		`SSL_(CERT_FILE|CERT_DIR|CLIENT_CERT)|(REQUESTS|CURL)_CA_BUNDLE|NIX_SSL_CERT_FILE|OPENSSL_(CONF|MODULES)|` +
		`GIT_(SSL_.*|SSH.*|CONFIG.*|ASKPASS|PROXY_.*|EXEC_PATH|TERMINAL_PROMPT|LFS_SKIP_SMUDGE))$`)
	// toolPattern matches the settings of the system, of Python and its version managers, and of compilers.
	toolPattern = regexp.MustCompile(`^(` +
		`PATH|HOME|USER|LOGNAME|SHELL|TERM|TZ|LANG|LANGUAGE|TMPDIR|TEMP|TMP|SOURCE_DATE_EPOCH|(LC|XDG|LD|DYLD|NIX)_.*|` +
		`PYTHON.*|VIRTUAL_ENV|CONDA_PREFIX|(PYENV|ASDF|MISE|SETUPTOOLS)_.*|` +
		`CC|CXX|CPP|FC|AR|LD|LDSHARED|(C|CXX|CPP|F|LD|ARCH|MAKE|RUST)FLAGS|CPATH|(C|CPLUS)_INCLUDE_PATH|LIBRARY_PATH|MAX_JOBS|` +
		`SDKROOT|DEVELOPER_DIR|MACOSX_DEPLOYMENT_TARGET|JAVA_HOME|FORCE_(CMAKE|CUDA)|CUDACXX|TORCH_CUDA_ARCH_LIST|` +
		`(PKG_CONFIG|CMAKE|SKBUILD|CCACHE|CARGO|RUSTUP|CUDA|CUDNN|NVCC|ROCM)_.*)$`)
	// secretPattern finds the credentials among those, such as CARGO_REGISTRY_TOKEN.
	secretPattern = regexp.MustCompile(`TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH`)
	// referencePattern matches the ${NAME} that pip and uv replace in a list of requirements.
	referencePattern = regexp.MustCompile(`\$\{([A-Z0-9_]+)\}`)
)

// Environ is this process's environment without the settings of jetinfer, NATS clients and trace
// exporters that may hold credentials. It is for the children that run a model.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		collectorToken := strings.HasPrefix(name, "OTEL_EXPORTER_OTLP_") && strings.HasSuffix(name, "_HEADERS")
		return strings.HasPrefix(name, "JETINFER_") || strings.HasPrefix(name, "NATS_") || collectorToken
	})
}

// installerEnviron is the part of Environ that installers need, and the named variables. A build runs the code of
// any package that the requirements lead to, and a secret can have any name, so what is not known to be needed stays out.
func installerEnviron(named []string) []string {
	passed := strings.FieldsFunc(os.Getenv(passVariable), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	return slices.DeleteFunc(Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !installerNeeds(name) && !slices.Contains(named, name) && !slices.Contains(passed, name)
	})
}

func installerNeeds(name string) bool {
	if accessPattern.MatchString(name) {
		return !strings.HasPrefix(name, "UV_PUBLISH_") && name != "UV_GITHUB_TOKEN"
	}
	return toolPattern.MatchString(name) && !secretPattern.MatchString(name)
}

// variables names those that the lists refer to, such as the password in an index's URL.
func (m *manifest) variables() []string {
	var names []string
	for _, list := range m.lists {
		for _, match := range referencePattern.FindAllStringSubmatch(list, -1) {
			names = append(names, match[1])
		}
	}
	return names
}
