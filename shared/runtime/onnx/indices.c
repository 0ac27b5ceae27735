// What ONNX Runtime asks of the operator in indices.go: indices of any type and a shape in, and a value of the indices' type out, on the CPU.

#include "_cgo_export.h"

enum { any_type = 0, int64_type = 7 };

static int input_type(const custom_operator *op, size_t index) { return index == 0 ? any_type : int64_type; }
static int output_type(const custom_operator *op, size_t index) { return any_type; }
static size_t two(const custom_operator *op) { return 2; }

static status *create(custom_operator *op, void *table, void *info, uintptr_t *kernel) { return createIndexCheck(&op->api, info, kernel); }

void *new_index_check(const api *a, const char *name) {
  custom_operator *op = new_operator(a, name);
  op->table[operator_GetInputType] = input_type;
  op->table[operator_GetInputTypeCount] = two;
  op->table[operator_GetOutputType] = output_type;
  op->table[operator_CreateKernelV2] = create;
  op->table[operator_KernelComputeV2] = runIndexCheck;
  op->table[operator_KernelDestroy] = destroyKernel;
  return op;
}
