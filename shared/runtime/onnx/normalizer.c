// What ONNX Runtime asks of the operator in normalizer.go: one string tensor in, and one out, on the CPU.

#include "_cgo_export.h"

typedef struct {
  // The table is longer than OrtCustomOp, so that the members of later versions read as NULL.
  void *table[64];
  api api;
  const char *name;
} operator;

static const char *name(const operator *op) { return op->name; }
static const char *provider(const operator *op) { return NULL; }
static int string_type(const operator *op, size_t index) { return 8; }
static size_t one(const operator *op) { return 1; }
// 0 stands for a required value, and for the provider's own memory.
static int zero(const operator *op, size_t index) { return 0; }

static status *create(operator *op, void *table, void *info, uintptr_t *kernel) { return createNormalizer(&op->api, info, kernel); }

void *new_normalizer(const api *a, const char *operator_name) {
  operator *op = calloc(1, sizeof *op);
  uint32_t version = operator_version;
  memcpy(op->table, &version, sizeof version);
  op->api = *a;
  op->name = operator_name;
  op->table[operator_GetName] = name;
  op->table[operator_GetExecutionProviderType] = provider;
  op->table[operator_GetInputType] = op->table[operator_GetOutputType] = string_type;
  op->table[operator_GetInputTypeCount] = op->table[operator_GetOutputTypeCount] = one;
  op->table[operator_GetInputCharacteristic] = op->table[operator_GetOutputCharacteristic] = op->table[operator_GetInputMemoryType] = zero;
  op->table[operator_CreateKernelV2] = create;
  op->table[operator_KernelComputeV2] = runNormalizer;
  op->table[operator_KernelDestroy] = destroyNormalizer;
  return op;
}
