// Plain C, in loops that compilers turn into vector instructions.

#include "simd.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

// EXPORT(f, parameters, arguments) defines f to run f_loop. On x86-64 the loop is compiled
// a second time for AVX2, which not every processor has. Every arm64 processor has NEON.
#define LIST(...) __VA_ARGS__
#ifdef __x86_64__
#define EXPORT(f, parameters, arguments) \
	__attribute__((target("avx2"))) static void f##_avx2 parameters { f##_loop arguments; } \
	void f(bool avx2, LIST parameters) { avx2 ? f##_avx2 arguments : f##_loop arguments; }
#else
#define EXPORT(f, parameters, arguments) \
	void f(bool avx2, LIST parameters) { (void)avx2, f##_loop arguments; }
#endif

INLINE uint32_t clamp8(int32_t value) {
	value = value < 0 ? 0 : value;
	return value > 255 ? 255 : value;
}

// lanes holds one number from each block of a group. It is unsigned so that the
// coefficients of a damaged file wrap around, where a signed overflow is undefined.
typedef uint32_t lanes[GROUP_BLOCKS];

// zigzag gives, for each frequency in reading order, its place in the file's order.
static const uint8_t zigzag[64] = {
	0,  1,  5,  6,  14, 15, 27, 28, 2,  4,  7,  13, 16, 26, 29, 42, 3,  8,  12, 17, 25, 30,
	41, 43, 9,  11, 18, 24, 31, 40, 44, 53, 10, 19, 23, 32, 39, 45, 52, 54, 20, 22, 33, 38,
	46, 51, 55, 60, 21, 34, 37, 47, 50, 56, 59, 61, 35, 36, 48, 49, 57, 58, 62, 63,
};

// inverse_dct8 is the 8-point transform of Loeffler, Ligtenberg and Moschytz. Its factors
// have 13 bits of fraction, as libjpeg's do, and the results lose shift bits.
INLINE void inverse_dct8(lanes *restrict out, int step, lanes *restrict in, int shift) {
	for (int b = 0; b < GROUP_BLOCKS; b++) {
		uint32_t half = 1u << (shift - 1);
		uint32_t sum = ((in[0][b] + in[4][b]) << 13) + half, difference = ((in[0][b] - in[4][b]) << 13) + half;
		uint32_t rotated = 4433 * (in[2][b] + in[6][b]);
		uint32_t outer = rotated + 6270 * in[2][b], inner = rotated - 15137 * in[6][b];
		uint32_t even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

		uint32_t f1 = in[1][b], f3 = in[3][b], f5 = in[5][b], f7 = in[7][b];
		uint32_t all = 9633 * (f1 + f3 + f5 + f7);
		uint32_t f15 = all - 3196 * (f1 + f5), f37 = all - 16069 * (f3 + f7);
		uint32_t f17 = 7373 * (f1 + f7), f35 = 20995 * (f3 + f5);
		uint32_t odd[4] = {12299 * f1 + f15 - f17, 25172 * f3 + f37 - f35, 16819 * f5 + f15 - f35, 2446 * f7 + f37 - f17};

		for (int i = 0; i < 4; i++) {
			out[i * step][b] = (int32_t)(even[i] + odd[i]) >> shift;
			out[(7 - i) * step][b] = (int32_t)(even[i] - odd[i]) >> shift;
		}
	}
}

// pack puts four samples into a word, in the order of a little-endian processor.
INLINE uint32_t pack(lanes *samples, int b) {
	uint32_t word = 0;
	for (int x = 0; x < 4; x++) word |= clamp8((int32_t)samples[x][b] + 128) << 8 * x;
	return word;
}

INLINE void inverse_dct_loop(uint8_t *dst, size_t stride, const int16_t *groups, size_t count, const uint16_t *steps) {
	for (; count > 0; count--, groups += 64 * GROUP_BLOCKS, dst += 8 * GROUP_BLOCKS) {
		lanes line[8], between[64];
		for (int x = 0; x < 8; x++) {
			for (int y = 0; y < 8; y++) {
				const int16_t *coefficients = groups + zigzag[8 * y + x] * GROUP_BLOCKS;
				uint16_t step = steps[zigzag[8 * y + x]];
				for (int b = 0; b < GROUP_BLOCKS; b++) line[y][b] = (int16_t)(coefficients[b] * step);
			}
			inverse_dct8(between + x, 8, line, 11);
		}
		for (int y = 0; y < 8; y++) {
			uint32_t words[2 * GROUP_BLOCKS];
			inverse_dct8(line, 1, between + 8 * y, 18);
			for (int b = 0; b < GROUP_BLOCKS; b++) {
				words[2 * b] = pack(line, b);
				words[2 * b + 1] = pack(line + 4, b);
			}
			memcpy(dst + y * stride, words, sizeof words);
		}
	}
}
EXPORT(inverse_dct, (uint8_t *dst, size_t stride, const int16_t *groups, size_t count, const uint16_t *steps),
	(dst, stride, groups, count, steps))

INLINE void interpolate_loop(uint8_t *restrict dst, const uint8_t *near, const uint8_t *far, size_t gaps, uint8_t even,
	uint8_t odd) {
	for (size_t i = 0; i < gaps; i++) {
		uint16_t left = 3 * near[i] + far[i], right = 3 * near[i + 1] + far[i + 1];
		dst[2 * i] = (uint16_t)(3 * left + right + odd) >> 4;
		dst[2 * i + 1] = (uint16_t)(left + 3 * right + even) >> 4;
	}
}
EXPORT(interpolate, (uint8_t *dst, const uint8_t *near, const uint8_t *far, size_t gaps, uint8_t even, uint8_t odd),
	(dst, near, far, gaps, even, odd))

INLINE void to_rgb_loop(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue, const uint8_t *luma,
	const uint8_t *cb, const uint8_t *cr, size_t count, color_matrix m) {
	for (size_t i = 0; i < count; i++) {
		int32_t y = m.luma * (luma[i] - m.black) + (1 << 15), u = cb[i] - 128, v = cr[i] - 128;
		red[i] = clamp8((y + m.red_cr * v) >> 16);
		green[i] = clamp8((y + m.green_cb * u + m.green_cr * v) >> 16);
		blue[i] = clamp8((y + m.blue_cb * u) >> 16);
	}
}
EXPORT(to_rgb, (uint8_t *red, uint8_t *green, uint8_t *blue, const uint8_t *luma, const uint8_t *cb, const uint8_t *cr,
	size_t count, color_matrix matrix), (red, green, blue, luma, cb, cr, count, matrix))

// The sums of so many columns fit into registers.
#define MIX_COLUMNS 32

INLINE void mix(uint8_t *restrict dst, const uint8_t *src, size_t stride, size_t columns, const int32_t *weights, int rows) {
	int32_t sums[MIX_COLUMNS];
	for (size_t x = 0; x < columns; x++) sums[x] = 1 << (WEIGHT_BITS - 1);
	for (int y = 0; y < rows; y++, src += stride) {
		for (size_t x = 0; x < columns; x++) sums[x] += weights[y] * src[x];
	}
	for (size_t x = 0; x < columns; x++) dst[x] = clamp8(sums[x] >> WEIGHT_BITS);
}

INLINE void mix_rows_loop(uint8_t *dst, const uint8_t *src, size_t width, const int32_t *taps, size_t count,
	const int32_t *weights) {
	for (size_t i = 0; i < count; i++, dst += width) {
		const uint8_t *first = src + taps[2 * i] * width;
		int rows = taps[2 * i + 1];
		size_t x = 0;
		for (; x + MIX_COLUMNS <= width; x += MIX_COLUMNS) mix(dst + x, first + x, width, MIX_COLUMNS, weights, rows);
		if (x < width) mix(dst + x, first + x, width, width - x, weights, rows);
		weights += rows;
	}
}
EXPORT(mix_rows, (uint8_t *dst, const uint8_t *src, size_t width, const int32_t *taps, size_t count, const int32_t *weights),
	(dst, src, width, taps, count, weights))

#define TILE 16

// riffle interleaves the halves of a tile. That rotates the 8 bits of each sample's
// index by one, so four riffles exchange its row and its column.
INLINE void riffle(uint8_t *restrict dst, const uint8_t *restrict src) {
	for (int i = 0; i < TILE * TILE / 2; i++) {
		dst[2 * i] = src[i];
		dst[2 * i + 1] = src[TILE * TILE / 2 + i];
	}
}

INLINE void transpose_tile(uint8_t *dst, size_t dst_stride, const uint8_t *src, size_t src_stride) {
	uint8_t a[TILE * TILE], b[TILE * TILE];
	for (int y = 0; y < TILE; y++) memcpy(a + y * TILE, src + y * src_stride, TILE);
	riffle(b, a);
	riffle(a, b);
	riffle(b, a);
	riffle(a, b);
	for (int y = 0; y < TILE; y++) memcpy(dst + y * dst_stride, a + y * TILE, TILE);
}

// AVX2 would gain nothing here, since it interleaves only within 16 bytes.
void transpose(uint8_t *dst, size_t dst_stride, const uint8_t *src, size_t src_stride, size_t width, size_t height) {
	if (width < TILE || height < TILE) {
		for (size_t y = 0; y < height; y++) {
			for (size_t x = 0; x < width; x++) dst[x * dst_stride + y] = src[y * src_stride + x];
		}
		return;
	}
	// The last tile of a row or a column overlaps the one before it.
	for (size_t top = 0; top < height; top += TILE) {
		for (size_t left = 0; left < width; left += TILE) {
			size_t x = left + TILE > width ? width - TILE : left, y = top + TILE > height ? height - TILE : top;
			transpose_tile(dst + x * dst_stride + y, dst_stride, src + y * src_stride + x, src_stride);
		}
	}
}
