package gpu

// #cgo LDFLAGS: -ldl
// #include <dlfcn.h>
// #include <stddef.h>
//
// typedef struct { int version, code; const char *text; } start_result;
//
// // The version is 0 if the library cannot be used, and the code is that of cuInit.
// static start_result start_cuda(void) {
//   start_result r = {0};
//   void *library = dlopen("libcuda.so.1", RTLD_LAZY);
//   int (*get_version)(int *) = library ? dlsym(library, "cuDriverGetVersion") : NULL;
//   int (*init)(unsigned) = get_version ? dlsym(library, "cuInit") : NULL;
//   int (*get_text)(int, const char **) = init ? dlsym(library, "cuGetErrorString") : NULL;
//   if (!get_text) return r.text = dlerror(), r;
//   get_version(&r.version);
//   if ((r.code = init(0))) get_text(r.code, &r.text);
//   return r;
// }
import "C"

import "fmt"

// startCUDA starts the driver's CUDA in this process, which makes no context and takes no memory of a device.
func startCUDA() (CUDAVersion, error) {
	result := C.start_cuda()
	switch {
	case result.code != 0:
		return 0, cudaFailure(int(result.code), C.GoString(result.text))
	case result.version == 0:
		return 0, fmt.Errorf("the NVIDIA driver's libcuda.so.1 cannot be loaded (%s); "+
			"install the driver's compute libraries, and in a container have NVIDIA_DRIVER_CAPABILITIES include compute", C.GoString(result.text))
	}
	return CUDAVersion(result.version), nil
}
