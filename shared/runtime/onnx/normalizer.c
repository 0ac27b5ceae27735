// What ONNX Runtime asks of the operator in normalizer.go: one string tensor in, and one out, on the CPU.

#include "_cgo_export.h"

static int string_type(const custom_operator *op, size_t index) { return 8; }

static status *create(custom_operator *op, void *table, void *info, uintptr_t *kernel) { return createNormalizer(&op->api, info, kernel); }

void *new_normalizer(const api *a, const char *name) {
  custom_operator *op = new_operator(a, name);
  op->table[operator_GetInputType] = op->table[operator_GetOutputType] = string_type;
  op->table[operator_CreateKernelV2] = create;
  op->table[operator_KernelComputeV2] = runNormalizer;
  op->table[operator_KernelDestroy] = destroyKernel;
  return op;
}
