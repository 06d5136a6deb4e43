// Mistakes in plain C++. The launch's `mistake` chooses the line that is marked with its number.
#include "kernel_operator.h"
using namespace AscendC;

struct Axis { int16_t size; double scale; };
struct Tiling { Axis axes[2]; int32_t grid[2][3]; };
template <class T> struct Followed {
    T items[2];
    int32_t others[64];
    Followed() { for (int32_t& each : others) each = 1; }
};

__aicore__ void count(int32_t* values, int n) { while (n--) *values++ = 1; }  // 10
__aicore__ void overrun(int n) {
    int32_t values[4];
    count(values, n);
}  // 9

extern "C" __global__ __aicore__ void mistakes(__gm__ float* y, int mistake, int n, float value, Tiling tiling) {
    int32_t values[4] = {};
    if (mistake == 1) y[0] = values[n];  // 1
    if (mistake == 2) for (int i = 0; i < n; i++) values[i] = i;  // 2
    if (mistake == 3) y[0] = tiling.axes[n].size;  // 3
    if (mistake == 4) y[0] = 1 << n;  // 4
    if (mistake == 5) y[0] = (1ULL << n) - 1;  // 5
    if (mistake == 6) y[0] = int32_t(value);  // 6
    if (mistake == 7) y[0] = uint8_t(half(value));  // 7
    if (mistake == 8) y[n] = 1;  // 8
    if (mistake == 9 || mistake == 10) overrun(n);  // 9
    GlobalTensor<float> unsetGm;
    LocalTensor<float> unset, tile(TPosition::VECCALC, 0, 8);
    if (mistake == 11) unsetGm(0) = 1;  // 11
    if (mistake == 12) DataCopy(tile, unsetGm[8], 8);  // 12
    if (mistake == 13) y[0] = unset[8].GetValue(0);  // 13
    if (mistake == 14) Duplicate(unset, 1.0f, 8);  // 14
    if (mistake == 15) Sigmoid(tile, unset, 8);  // 15
    Followed<LocalTensor<float>> tiles;
    Followed<GlobalTensor<float>> globals;
    Followed<TBuf<>> buffers;
    if (mistake == 16) Duplicate(tiles.items[n], 1.0f, 8);  // 16
    if (mistake == 17) DataCopy(tile, globals.items[n], 8);  // 17
    if (mistake == 18) TPipe().InitBuffer(buffers.items[n], 32);  // 18
    if (mistake == 19) ascendc_assert(n < 4, "n is %d\n", n);  // 19
    if (mistake == 20) ascendc_assert(n < 4);  // 20
    if (mistake == 21) value = ((__gm__ int16_t*)y)[n];  // 21
    if (mistake) return;
    unsetGm.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
    unsetGm.SetGlobalBuffer(y);
    for (Axis* axis = tiling.axes; axis != &tiling.axes[2]; axis++) *y++ = axis->size, *y++ = axis->scale;
    for (auto& row : tiling.grid) for (int32_t each : row) *y++ = each;
    *y++ = (-1 << n) + int32_t(value);
}
