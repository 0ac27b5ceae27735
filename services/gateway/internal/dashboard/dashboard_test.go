package dashboard

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func get(target, etag string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(http.MethodGet, target, nil)
	request.Header.Set("If-None-Match", etag)
	answer := httptest.NewRecorder()
	Handler().ServeHTTP(answer, request)
	return answer
}

func TestPageIsGuardedAndRevalidated(t *testing.T) {
	page := get("/", "")
	require.Equal(t, http.StatusOK, page.Code)
	assert.Equal(t, "text/html; charset=utf-8", page.Header().Get("Content-Type"))
	assert.Contains(t, page.Header().Get("Content-Security-Policy"), "frame-ancestors 'none'")
	assert.NotContains(t, page.Header().Get("Content-Security-Policy"), "unsafe")
	assert.Equal(t, http.StatusNotModified, get("/", page.Header().Get("ETag")).Code)
	assert.Equal(t, http.StatusOK, get("/assets/main.js", page.Header().Get("ETag")).Code)
}

func TestOnlyFilesAreServed(t *testing.T) {
	for _, target := range []string{"/assets/", "/assets/lib", "/assets/missing.js", "/assets/../dashboard.go"} {
		assert.Equal(t, http.StatusNotFound, get(target, "").Code, target)
	}
}

func TestEveryFileHasATypeAndFindsWhatItImports(t *testing.T) {
	reference := regexp.MustCompile(`(?m)^import .* from '(.*)';$|<(?:link|script) .*(?:href|src)="(.*?)"`)
	require.NoError(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file := get("/"+name, "")
		assert.NotEqual(t, "application/octet-stream", file.Header().Get("Content-Type"), name)
		for _, match := range reference.FindAllStringSubmatch(file.Body.String(), -1) {
			target := match[1] + match[2]
			assert.False(t, path.IsAbs(target), "%s: %s would not be found below a proxy's prefix", name, target)
			assert.Equal(t, http.StatusOK, get(path.Join("/", path.Dir(name), target), "").Code, "%s needs %s", name, target)
		}
		return nil
	}))
}
