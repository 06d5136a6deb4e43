// The add workload in Ascend C. With WITH_MAIN it is a small whole program.
#include "acl/acl.h"
#include "kernel_operator.h"
using namespace AscendC;

__global__ __aicore__ void add(GM_ADDR x, GM_ADDR y, GM_ADDR z, int32_t tiles, int32_t width)
{
    GlobalTensor<float> xGm, yGm, zGm;
    int64_t first = GetBlockIdx() * tiles * width;
    xGm.SetGlobalBuffer((__gm__ float*)x + first);
    yGm.SetGlobalBuffer((__gm__ float*)y + first);
    zGm.SetGlobalBuffer((__gm__ float*)z + first);
    TPipe pipe;
    TQue<TPosition::VECIN, 2> xQue, yQue;
    TQue<TPosition::VECOUT, 2> zQue;
    pipe.InitBuffer(xQue, 2, width * 4);
    pipe.InitBuffer(yQue, 2, width * 4);
    pipe.InitBuffer(zQue, 2, width * 4);
    for (int32_t start = 0; start < tiles * width; start += width) {
        LocalTensor<float> a = xQue.AllocTensor<float>(), b = yQue.AllocTensor<float>();
        DataCopy(a, xGm[start], width);
        DataCopy(b, yGm[start], width);
        xQue.EnQue(a);
        yQue.EnQue(b);
        a = xQue.DeQue<float>();
        b = yQue.DeQue<float>();
        LocalTensor<float> c = zQue.AllocTensor<float>();
        Add(c, a, b, width);
        zQue.EnQue(c);
        xQue.FreeTensor(a);
        yQue.FreeTensor(b);
        c = zQue.DeQue<float>();
        DataCopy(zGm[start], c, width);
        zQue.FreeTensor(c);
    }
}

#ifdef WITH_MAIN
int main()
{
    const size_t blocks = 8, tiles = 12, width = 1024, size = blocks * tiles * width * 4;
    aclrtStream stream;
    uint8_t *x, *z;
    aclInit(nullptr);
    aclrtSetDevice(0);
    aclrtCreateStream(&stream);
    aclrtMalloc((void**)&x, size, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMalloc((void**)&z, size, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMemset(x, size, 0, size);
    add<<<blocks, nullptr, stream>>>(x, x, z, tiles, width);
    return aclrtSynchronizeStream(stream);
}
#endif
