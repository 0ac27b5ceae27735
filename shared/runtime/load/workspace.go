package load

// Workspace is where the models' author works, under `jetinfer up` without keys. There the log has the messages
// of exceptions, and tracebacks name the author's files. The zero value is any other mesh.
type Workspace struct {
	// Dir is the absolute path of the folder that `up` serves.
	Dir string
	// Console is the socket that connects a debugger to the terminal, if there is one.
	Console string
	// Origins is set for one version's load. It gives the author's file for each of the version's source files that is still the same there.
	Origins map[string]string
}
