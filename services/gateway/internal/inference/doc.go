// Package inference holds the messages and the service of inference.proto. `task generate` writes its code.
package inference
