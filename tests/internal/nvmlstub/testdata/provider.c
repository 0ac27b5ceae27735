// A stand-in for ONNX Runtime with the CUDA provider. It is the real library REAL, computing on the CPU, in which the
// provider can be appended. The provider's options go to the file STATE/options.UUID. While there is a file STATE/fault.UUID,
// runs fail with its text, or give a wrong first number if it is empty. The numbers are positions in OrtApi.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  CreateStatus = 0, Run = 9, GetTensorMutableData = 51, AddSessionConfigEntry = 130,
  AppendCUDA = 204, CreateCUDAOptions = 205, UpdateCUDAOptions = 206, ReleaseCUDAOptions = 208, functions = 415,
};

typedef struct { void **(*get_api)(unsigned); const char *(*get_version)(void); } api_base;
static api_base base;
static void **real, *table[functions];
static int appended;

static FILE *open_state(const char *kind, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s.%s", STATE, kind, getenv("CUDA_VISIBLE_DEVICES"));
  return fopen(path, mode);
}

static void *succeed(void) { return NULL; }
static void *append(void *options, void *cuda) { return appended = 1, NULL; }

static void *update(void *cuda, const char **keys, const char **values, size_t count) {
  FILE *file = open_state("options", "a");
  for (size_t i = 0; i < count; i++) fprintf(file, "%s=%s%c", keys[i], values[i], i + 1 < count ? ' ' : '\n');
  return fclose(file), NULL;
}

static void *add_entry(void *options, const char *key, const char *value) {
  if (!strcmp(key, "session.disable_cpu_ep_fallback")) return NULL;
  return ((void *(*)(void *, const char *, const char *))real[AddSessionConfigEntry])(options, key, value);
}

static void *run(void *session, void *options, void *input_names, void *inputs, size_t input_count, void *output_names, size_t output_count, void **outputs) {
  char fault[1024] = "";
  FILE *file = appended ? open_state("fault", "r") : NULL;
  if (file) fread(fault, 1, sizeof fault - 1, file), fclose(file);
  if (*fault) return ((void *(*)(int, const char *))real[CreateStatus])(1, fault);
  void *status = ((__typeof__(&run))real[Run])(session, options, input_names, inputs, input_count, output_names, output_count, outputs), *data;
  if (file && !status && !((void *(*)(void *, void **))real[GetTensorMutableData])(outputs[0], &data)) *(float *)data = 0;
  return status;
}

static void **get_api(unsigned version) { return table; }

const api_base *OrtGetApiBase(void) {
  base = *((const api_base *(*)(void))dlsym(dlopen(REAL, RTLD_LAZY), "OrtGetApiBase"))();
  real = base.get_api(31);
  memcpy(table, real, sizeof table);
  table[CreateCUDAOptions] = table[ReleaseCUDAOptions] = succeed;
  table[AppendCUDA] = append;
  table[UpdateCUDAOptions] = update;
  table[AddSessionConfigEntry] = add_entry;
  table[Run] = run;
  base.get_api = get_api;
  return &base;
}
