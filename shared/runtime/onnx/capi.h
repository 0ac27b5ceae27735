// The part of ONNX Runtime's C API that a run needs. The library hands out a
// table of functions that only ever grows at its end, so a function's position
// is as stable as a symbol. Positions and signatures are those of OrtApi in
// onnxruntime_c_api.h. Functions that can fail return a status, NULL on success.

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

enum { api_version = 31, code_invalid_argument = 2 };

// Positions in OrtAllocator, which also grows only at its end.
enum { allocator_Alloc = 1, allocator_Free = 2 };

enum {
  at_GetErrorCode = 1,
  at_GetErrorMessage = 2,
  at_Run = 9,
  at_CreateTensorAsOrtValue = 48,
  at_CreateTensorWithDataAsOrtValue = 49,
  at_GetTensorMutableData = 51,
  at_GetStringTensorDataLength = 53,
  at_GetStringTensorContent = 54,
  at_GetAllocatorWithDefaultOptions = 78,
  at_GetValue = 80,
  at_GetValueCount = 81,
  at_ReleaseStatus = 93,
  at_ReleaseValue = 96,
  at_HasValue = 192,
  at_GetResizedStringTensorElementBuffer = 252,
  at_GetTensorElementTypeAndShapeDataReference = 414,
};

typedef struct status status;
typedef struct value value;

typedef struct {
  void *const *table;
  void *allocator;
  void *cpu_memory;
} api;

// Results come back in structs, since a Go variable whose address goes to C is moved to the heap.
typedef struct { status *status; value *value; } value_result;
typedef struct { status *status; size_t size; } size_result;
typedef struct { status *status; char *data; } buffer_result;
typedef struct { status *status; int element; const int64_t *shape; size_t rank; void *data; } tensor_result;

#define FUNCTION(name, result, ...) ((result (*)(__VA_ARGS__))a->table[at_##name])

// open_api leaves a->table NULL unless the library at path is loaded and new enough.
static inline status *open_api(api *a, const char *path) {
  typedef struct { void *const *(*get_api)(uint32_t); } api_base;
  void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  void *get_base = library ? dlsym(library, "OrtGetApiBase") : NULL;
  a->table = get_base ? ((const api_base *(*)(void))get_base)()->get_api(api_version) : NULL;
  return a->table ? FUNCTION(GetAllocatorWithDefaultOptions, status *, void **)(&a->allocator) : NULL;
}

static inline int status_code(const api *a, status *s) { return FUNCTION(GetErrorCode, int, status *)(s); }

static inline const char *status_message(const api *a, status *s) {
  return FUNCTION(GetErrorMessage, const char *, status *)(s);
}

static inline void release_status(const api *a, status *s) { FUNCTION(ReleaseStatus, void, status *)(s); }

static inline void allocate_and_free(void *allocator, size_t size) {
  void *block = ((void *(**)(void *, size_t))allocator)[allocator_Alloc](allocator, size);
  ((void (**)(void *, void *))allocator)[allocator_Free](allocator, block);
}

static inline void release_values(const api *a, value **values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    FUNCTION(ReleaseValue, void, value *)(values[i]);
    values[i] = NULL;
  }
}

static inline value_result wrap_tensor(const api *a, void *data, size_t size, const int64_t *shape, size_t rank, int element) {
  value_result r = {0};
  r.status = FUNCTION(CreateTensorWithDataAsOrtValue, status *, void *, void *, size_t, const int64_t *, size_t, int, value **)(
      a->cpu_memory, data, size, shape, rank, element, &r.value);
  return r;
}

static inline value_result new_tensor(const api *a, const int64_t *shape, size_t rank, int element) {
  value_result r = {0};
  r.status = FUNCTION(CreateTensorAsOrtValue, status *, void *, const int64_t *, size_t, int, value **)(
      a->allocator, shape, rank, element, &r.value);
  return r;
}

static inline buffer_result resize_string(const api *a, value *v, size_t index, size_t size) {
  buffer_result r = {0};
  r.status = FUNCTION(GetResizedStringTensorElementBuffer, status *, value *, size_t, size_t, char **)(v, index, size, &r.data);
  return r;
}

// view_tensor points into v. The element type is 0 for an optional value that is empty.
static inline tensor_result view_tensor(const api *a, value *v) {
  enum { element_string = 8 };
  tensor_result r = {0};
  int present = 0;
  r.status = FUNCTION(HasValue, status *, value *, int *)(v, &present);
  if (r.status || !present) return r;
  r.status = FUNCTION(GetTensorElementTypeAndShapeDataReference, status *, value *, int *, const int64_t **, size_t *)(
      v, &r.element, &r.shape, &r.rank);
  if (r.status || r.element == element_string) return r;
  r.status = FUNCTION(GetTensorMutableData, status *, value *, void **)(v, &r.data);
  return r;
}

static inline size_result strings_size(const api *a, value *v) {
  size_result r = {0};
  r.status = FUNCTION(GetStringTensorDataLength, status *, value *, size_t *)(v, &r.size);
  return r;
}

static inline status *copy_strings(const api *a, value *v, void *text, size_t size, size_t *offsets, size_t count) {
  return FUNCTION(GetStringTensorContent, status *, value *, void *, size_t, size_t *, size_t)(v, text, size, offsets, count);
}

static inline size_result sequence_length(const api *a, value *v) {
  size_result r = {0};
  r.status = FUNCTION(GetValueCount, status *, value *, size_t *)(v, &r.size);
  return r;
}

// map_values returns a new tensor with the values of one map of a sequence, in ascending order of their keys.
static inline value_result map_values(const api *a, value *sequence, int index) {
  enum { values_of_map = 1 };
  status *(*get)(value *, int, void *, value **) = FUNCTION(GetValue, status *, value *, int, void *, value **);
  value_result r = {0};
  value *map = NULL;
  r.status = get(sequence, index, a->allocator, &map);
  if (!r.status) r.status = get(map, values_of_map, a->allocator, &r.value);
  release_values(a, &map, 1);
  return r;
}

static inline status *run(const api *a, void *session, void *options, char **input_names, value **inputs, size_t input_count,
                          char **output_names, value **outputs, size_t output_count) {
  return FUNCTION(Run, status *, void *, void *, char **, value **, size_t, char **, size_t, value **)(
      session, options, input_names, inputs, input_count, output_names, output_count, outputs);
}

// driver_version asks the NVIDIA driver's library, which for this neither starts CUDA nor touches a device.
static inline int driver_version(void) {
  void *library = dlopen("libcuda.so.1", RTLD_LAZY);
  void *get = library ? dlsym(library, "cuDriverGetVersion") : NULL;
  int version = 0;
  if (get) ((int (*)(int *))get)(&version);
  return version;
}
