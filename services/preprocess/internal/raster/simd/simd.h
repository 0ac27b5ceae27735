// The functions trust their arguments: simd.go checks every bound, and has the contracts.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GROUP_BLOCKS 16
#define WEIGHT_BITS 22

typedef struct {
	int32_t luma, black, red_cr, green_cb, green_cr, blue_cb;
} color_matrix;

void inverse_dct(bool avx2, uint8_t *dst, size_t stride, const int16_t *groups, size_t count, const uint16_t *steps);
void interpolate(bool avx2, uint8_t *dst, const uint8_t *near, const uint8_t *far, size_t gaps, uint8_t even, uint8_t odd);
void to_rgb(bool avx2, uint8_t *red, uint8_t *green, uint8_t *blue, const uint8_t *luma, const uint8_t *cb,
	const uint8_t *cr, size_t count, color_matrix matrix);
void mix_rows(bool avx2, uint8_t *dst, const uint8_t *src, size_t width, const int32_t *taps, size_t count,
	const int32_t *weights);
void transpose(uint8_t *dst, size_t dst_stride, const uint8_t *src, size_t src_stride, size_t width, size_t height);
