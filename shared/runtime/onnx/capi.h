// The part of ONNX Runtime's C API that jetinfer uses. The library hands out a
// table of functions that only ever grows at its end, so a function's position
// is as stable as a symbol. Positions and signatures are those of OrtApi in
// onnxruntime_c_api.h. Functions that can fail return a status, NULL on success.

#pragma once

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { api_version = 31, code_invalid_argument = 2, log_error = 3, log_fatal = 4, arena_allocator = 1, default_memory = 0 };

// Positions in OrtAllocator, which also grows only at its end.
enum { allocator_Alloc = 1, allocator_Free = 2 };

enum {
  at_CreateStatus = 0,
  at_GetErrorCode = 1,
  at_GetErrorMessage = 2,
  at_CreateEnv = 3,
  at_DisableTelemetryEvents = 6,
  at_CreateSession = 7,
  at_CreateSessionFromArray = 8,
  at_Run = 9,
  at_CreateSessionOptions = 10,
  at_DisableMemPattern = 17,
  at_SetSessionLogSeverityLevel = 22,
  at_SetSessionGraphOptimizationLevel = 23,
  at_SetIntraOpNumThreads = 24,
  at_CreateCustomOpDomain = 26,
  at_CustomOpDomain_Add = 27,
  at_AddCustomOpDomain = 28,
  at_CreateRunOptions = 39,
  at_RunOptionsSetTerminate = 46,
  at_RunOptionsUnsetTerminate = 47,
  at_CreateTensorAsOrtValue = 48,
  at_CreateTensorWithDataAsOrtValue = 49,
  at_GetTensorMutableData = 51,
  at_GetStringTensorDataLength = 53,
  at_GetStringTensorContent = 54,
  at_CreateCpuMemoryInfo = 69,
  at_GetAllocatorWithDefaultOptions = 78,
  at_GetValue = 80,
  at_GetValueCount = 81,
  at_KernelInfoGetAttribute_string = 87,
  at_KernelContext_GetInput = 90,
  at_KernelContext_GetOutput = 91,
  at_ReleaseStatus = 93,
  at_ReleaseSession = 95,
  at_ReleaseValue = 96,
  at_ReleaseRunOptions = 97,
  at_ReleaseSessionOptions = 100,
  at_AddSessionConfigEntry = 130,
  at_CreateAllocator = 131,
  at_ReleaseAllocator = 132,
  at_AddRunConfigEntry = 165,
  at_HasValue = 192,
  at_SessionOptionsAppendExecutionProvider_CUDA_V2 = 204,
  at_CreateCUDAProviderOptions = 205,
  at_UpdateCUDAProviderOptions = 206,
  at_ReleaseCUDAProviderOptions = 208,
  at_GetResizedStringTensorElementBuffer = 252,
  at_RunAsync = 260,
  at_GetKeyValue = 297,
  at_ReleaseKeyValuePairs = 300,
  at_AllocatorGetStats = 319,
  at_GetTensorElementTypeAndShapeDataReference = 414,
};

typedef struct status status;
typedef struct value value;

typedef struct {
  void *const *table;
  const char *version;
  void *env, *allocator, *cpu_memory;
} api;

// Results come back in structs, since a Go variable whose address goes to C is moved to the heap.
typedef struct { status *status; void *handle; } handle_result;
typedef struct { status *status; value *value; } value_result;
typedef struct { status *status; size_t size; } size_result;
typedef struct { status *status; char *data; } buffer_result;
typedef struct { status *status; int element; const int64_t *shape; size_t rank; void *data; } tensor_result;

// A test defines this in another way, to have the compiler check the calls against the official header.
#ifndef FUNCTION
#define FUNCTION(name, result, ...) ((result (*)(__VA_ARGS__))a->table[at_##name])
#endif

// open_library returns why path cannot be loaded, for the caller to free, or NULL. It leaves a->table NULL if the library is too old.
static inline char *open_library(api *a, const char *path) {
  typedef struct { void *const *(*get_api)(uint32_t); const char *(*get_version)(void); } api_base;
  void *library = dlopen(path, RTLD_LAZY);
  void *get_base = library ? dlsym(library, "OrtGetApiBase") : NULL;
  if (!get_base) return strdup(dlerror());
  const api_base *base = ((const api_base *(*)(void))get_base)();
  a->table = base->get_api(api_version);
  a->version = base->get_version();
  return NULL;
}

static inline status *start_environment(api *a) {
  status *s = FUNCTION(CreateEnv, status *, int, const char *, void **)(log_error, "jetinfer", &a->env);
  if (!s) s = FUNCTION(DisableTelemetryEvents, status *, void *)(a->env);
  if (!s) s = FUNCTION(CreateCpuMemoryInfo, status *, int, int, void **)(arena_allocator, default_memory, &a->cpu_memory);
  if (!s) s = FUNCTION(GetAllocatorWithDefaultOptions, status *, void **)(&a->allocator);
  return s;
}

// new_options returns options that must be released even if there is a status.
static inline handle_result new_options(const api *a, int threads, int optimization) {
  handle_result r = {0};
  r.status = FUNCTION(CreateSessionOptions, status *, void **)(&r.handle);
  if (!r.status) r.status = FUNCTION(SetIntraOpNumThreads, status *, void *, int)(r.handle, threads);
  if (!r.status) r.status = FUNCTION(SetSessionGraphOptimizationLevel, status *, void *, int)(r.handle, optimization);
  // Errors are returned. ONNX Runtime would also print each one.
  if (!r.status) r.status = FUNCTION(SetSessionLogSeverityLevel, status *, void *, int)(r.handle, log_fatal);
  return r;
}

static inline void release_options(const api *a, void *options) { FUNCTION(ReleaseSessionOptions, void, void *)(options); }

static inline status *add_entries(const api *a, void *options, char **keys, char **values, size_t count) {
  status *s = NULL;
  for (size_t i = 0; !s && i < count; i++) s = FUNCTION(AddSessionConfigEntry, status *, void *, const char *, const char *)(options, keys[i], values[i]);
  return s;
}

// use_cuda makes a session compute on the one device that this process sees. The provider's options are all set at once, since each update resets the others.
static inline status *use_cuda(const api *a, void *options, char **keys, char **values, size_t count) {
  void *cuda = NULL;
  status *s = FUNCTION(CreateCUDAProviderOptions, status *, void **)(&cuda);
  if (s) return s;
  s = FUNCTION(UpdateCUDAProviderOptions, status *, void *, char **, char **, size_t)(cuda, keys, values, count);
  // A pattern is one more block for each shape of input, on top of those that the first such run took.
  if (!s) s = FUNCTION(DisableMemPattern, status *, void *)(options);
  if (!s) s = FUNCTION(SessionOptionsAppendExecutionProvider_CUDA_V2, status *, void *, void *)(options, cuda);
  FUNCTION(ReleaseCUDAProviderOptions, void, void *)(cuda);
  return s;
}

static inline handle_result new_session(const api *a, const char *path, void *options) {
  handle_result r = {0};
  r.status = FUNCTION(CreateSession, status *, void *, const char *, void *, void **)(a->env, path, options, &r.handle);
  return r;
}

static inline handle_result new_session_from(const api *a, const void *model, size_t size, void *options) {
  handle_result r = {0};
  r.status = FUNCTION(CreateSessionFromArray, status *, void *, const void *, size_t, void *, void **)(a->env, model, size, options, &r.handle);
  return r;
}

static inline void release_session(const api *a, void *session) { FUNCTION(ReleaseSession, void, void *)(session); }

static inline handle_result new_run_options(const api *a) {
  handle_result r = {0};
  r.status = FUNCTION(CreateRunOptions, status *, void **)(&r.handle);
  return r;
}

static inline void release_run_options(const api *a, void *options) { FUNCTION(ReleaseRunOptions, void, void *)(options); }

static inline status *set_terminate(const api *a, void *options) { return FUNCTION(RunOptionsSetTerminate, status *, void *)(options); }

static inline status *unset_terminate(const api *a, void *options) { return FUNCTION(RunOptionsUnsetTerminate, status *, void *)(options); }

// shrink_after_run has runs with these options end by giving back the free blocks of the named arena.
static inline status *shrink_after_run(const api *a, void *options, const char *arena) {
  return FUNCTION(AddRunConfigEntry, status *, void *, const char *, const char *)(options, "memory.enable_memory_arena_shrinkage", arena);
}

static inline int status_code(const api *a, status *s) { return FUNCTION(GetErrorCode, int, status *)(s); }

static inline const char *status_message(const api *a, status *s) {
  return FUNCTION(GetErrorMessage, const char *, status *)(s);
}

static inline void release_status(const api *a, status *s) { FUNCTION(ReleaseStatus, void, status *)(s); }

// touch_arena allocates and frees a byte in the session's arena for the CPU, and returns how many bytes that arena has taken.
static inline size_result touch_arena(const api *a, void *session) {
  size_result r = {0};
  void *arena = NULL, *stats = NULL;
  r.status = FUNCTION(CreateAllocator, status *, void *, void *, void **)(session, a->cpu_memory, &arena);
  if (r.status) return r;
  void *block = ((void *(**)(void *, size_t))arena)[allocator_Alloc](arena, 1);
  ((void (**)(void *, void *))arena)[allocator_Free](arena, block);
  r.status = FUNCTION(AllocatorGetStats, status *, void *, void **)(arena, &stats);
  const char *total = r.status ? NULL : FUNCTION(GetKeyValue, const char *, void *, const char *)(stats, "TotalAllocated");
  if (total) r.size = strtoull(total, NULL, 10);
  FUNCTION(ReleaseKeyValuePairs, void, void *)(stats);
  FUNCTION(ReleaseAllocator, void, void *)(arena);
  return r;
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

// run_nothing starts a run without inputs or outputs. A thread of the session's pool refuses it, and calls done with that status.
static inline status *run_nothing(const api *a, void *session, void (*done)(void *, value **, size_t, status *), void *data) {
  return FUNCTION(RunAsync, status *, void *, void *, char **, value **, size_t, char **, size_t, value **,
                  void (*)(void *, value **, size_t, status *), void *)(session, NULL, NULL, NULL, 0, NULL, 0, NULL, done, data);
}

// Positions in OrtCustomOp, which describes an operator of ours. It starts with the version of the API that it follows.
enum {
  operator_version = 16,
  operator_GetName = 2,
  operator_GetExecutionProviderType = 3,
  operator_GetInputType = 4,
  operator_GetInputTypeCount = 5,
  operator_GetOutputType = 6,
  operator_GetOutputTypeCount = 7,
  operator_KernelDestroy = 9,
  operator_GetInputCharacteristic = 10,
  operator_GetOutputCharacteristic = 11,
  operator_GetInputMemoryType = 12,
  operator_CreateKernelV2 = 17,
  operator_KernelComputeV2 = 18,
};

typedef struct {
  // The table is longer than OrtCustomOp, so that the members of later versions read as NULL.
  void *table[64];
  api api;
  const char *name;
} custom_operator;

static inline const char *name_of_operator(const custom_operator *op) { return op->name; }
static inline const char *on_the_cpu(const custom_operator *op) { return NULL; }
static inline size_t one_value(const custom_operator *op) { return 1; }
// 0 stands for a required value, and for the provider's own memory.
static inline int plain_value(const custom_operator *op, size_t index) { return 0; }

// new_operator returns one for the CPU, with one input and one output. The caller adds their types, and the kernel.
static inline custom_operator *new_operator(const api *a, const char *name) {
  custom_operator *op = calloc(1, sizeof *op);
  uint32_t version = operator_version;
  memcpy(op->table, &version, sizeof version);
  op->api = *a;
  op->name = name;
  op->table[operator_GetName] = name_of_operator;
  op->table[operator_GetExecutionProviderType] = on_the_cpu;
  op->table[operator_GetInputTypeCount] = op->table[operator_GetOutputTypeCount] = one_value;
  op->table[operator_GetInputCharacteristic] = op->table[operator_GetOutputCharacteristic] = op->table[operator_GetInputMemoryType] = plain_value;
  return op;
}

// new_domain returns a domain with one operator. Both, and the name, must outlive every session that has the domain.
static inline handle_result new_domain(const api *a, const char *name, void *op) {
  handle_result r = {0};
  r.status = FUNCTION(CreateCustomOpDomain, status *, const char *, void **)(name, &r.handle);
  if (!r.status) r.status = FUNCTION(CustomOpDomain_Add, status *, void *, void *)(r.handle, op);
  return r;
}

static inline status *add_domain(const api *a, void *options, void *domain) {
  return FUNCTION(AddCustomOpDomain, status *, void *, void *)(options, domain);
}

static inline status *refuse(const api *a, const char *message) {
  return FUNCTION(CreateStatus, status *, int, const char *)((int)code_invalid_argument, message);
}

// text_attribute returns a string for the caller to free.
static inline buffer_result text_attribute(const api *a, void *info, const char *name) {
  status *(*get)(void *, const char *, char *, size_t *) = FUNCTION(KernelInfoGetAttribute_string, status *, void *, const char *, char *, size_t *);
  buffer_result r = {0};
  size_t size = 0;
  r.status = get(info, name, NULL, &size);
  if (!r.status) r.status = get(info, name, r.data = malloc(size), &size);
  return r;
}

static inline value_result kernel_input(const api *a, void *context, size_t index) {
  value_result r = {0};
  r.status = FUNCTION(KernelContext_GetInput, status *, void *, size_t, value **)(context, index, &r.value);
  return r;
}

static inline value_result kernel_output(const api *a, void *context, const int64_t *shape, size_t rank) {
  value_result r = {0};
  r.status = FUNCTION(KernelContext_GetOutput, status *, void *, size_t, const int64_t *, size_t, value **)(context, 0, shape, rank, &r.value);
  return r;
}
