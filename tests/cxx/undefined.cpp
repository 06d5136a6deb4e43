// Mistakes in plain C++. The launch's `mistake` chooses the line that is marked with its number.
#include "kernel_operator.h"
using namespace AscendC;

struct Axis { int16_t size; double scale; };
struct Tiling { Axis axes[2]; int32_t grid[2][3]; };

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
    if (mistake) return;
    for (Axis* axis = tiling.axes; axis != &tiling.axes[2]; axis++) *y++ = axis->size, *y++ = axis->scale;
    for (auto& row : tiling.grid) for (int32_t each : row) *y++ = each;
    *y++ = (-1 << n) + int32_t(value);
}
