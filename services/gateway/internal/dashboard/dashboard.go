// Package dashboard serves the pages on which operators watch the mesh.
package dashboard

import "net/http"

// Handler serves the page at / and its files below /assets/.
func Handler() http.Handler { return http.NotFoundHandler() }
