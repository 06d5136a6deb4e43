// One function per case. `expect:` names the finding that must be reported at its line, and the case may have no other.
#include "kernel_operator.h"
using namespace AscendC;

constexpr int N = 64;
int32_t perCore = 5;

struct Pair { int64_t first, second; };

struct Case {
    TPipe pipe;
    TQue<TPosition::VECIN, 1> in;
    TQue<TPosition::VECOUT, 1> out;
    TBuf<> scratch;
    GlobalTensor<float> xGm, yGm;
    LocalTensor<float> tile;
    __gm__ int32_t* words;

    void Init(GM_ADDR x, GM_ADDR y, GM_ADDR w) {
        xGm.SetGlobalBuffer((__gm__ float*)x);
        yGm.SetGlobalBuffer((__gm__ float*)y);
        words = (__gm__ int32_t*)w;
        pipe.InitBuffer(in, 1, N * 4);
        pipe.InitBuffer(out, 1, N * 4);
        pipe.InitBuffer(scratch, 2 * N * 4);
        tile = scratch.Get<float>();
    }
    void Load(int count) {
        DataCopy(tile, xGm[8], count);  // expect: overrun out-of-bounds
    }

    void overrun() { Load(N); }
    void silenced() {
        DataCopy(tile, xGm[8], N);  // npusim: ignore[out-of-bounds]
    }
    void unaligned() {
        Duplicate(tile[1], 1.0f, 8);  // expect: unaligned misaligned
    }
    void undefined() {
        words[0] = tile.GetValue(3);  // expect: undefined uninitialized-read
    }
    void no_flag() {
        DataCopy(tile, xGm, N);
        Muls(tile[N], tile, 2.0f, N);  // expect: no_flag pipe-race
    }
    void same_output() {
        Duplicate(tile, 1.0f, N);
        PipeBarrier<PIPE_ALL>();
        DataCopy(yGm, tile, N);  // expect: same_output core-race
    }
    void lone_wait() {
        WaitFlag<HardEvent::MTE2_V>(EVENT_ID3);  // expect: lone_wait deadlock
    }
    void lone_set() {
        SetFlag<HardEvent::MTE2_V>(EVENT_ID3);  // expect: lone_set flag-misuse
    }
    void empty_queue() {
        in.DeQue<float>();  // expect: empty_queue queue-misuse
    }
    void too_big() {
        TBuf<> more;
        pipe.InitBuffer(more, 200 << 10);  // expect: too_big out-of-memory
    }
    void freed() {
        LocalTensor<float> x = in.AllocTensor<float>();
        DataCopy(x, xGm, N);
        in.EnQue(x);
        x = in.DeQue<float>();
        in.FreeTensor(x);
        Abs(tile, x, N);  // expect: freed use-after-free
    }
    void kept() {
        in.AllocTensor<float>();  // expect: kept leak
    }
    void repeats() {
        Duplicate(tile, 1.0f, N, 256, 1, 0);  // expect: repeats bad-parameter
    }
    void wide_shift() {
        auto wide = tile.ReinterpretCast<int64_t>();
        ShiftLeft(wide, wide, int64_t(1), 4);  // expect: wide_shift unsupported
    }
    void widening() {
        Duplicate(tile, 0.0f, 2 * N);
        Cast(tile, tile.ReinterpretCast<half>(), RoundMode::CAST_NONE, 2 * N);  // expect: widening operand-overlap
    }
    void shared_line() {
        words[GetBlockIdx()] = 1;  // expect: shared_line stale-cache
    }
    void overflow() {
        int32_t rows = 1 << 20;
        words[0] = rows * rows;  // expect: overflow integer-overflow
    }
    void raw_overrun() {
        words[N] = 1;  // expect: raw_overrun out-of-bounds
    }
    void null_tensor() {
        xGm.SetGlobalBuffer(nullptr);
        DataCopy(tile, xGm, N);  // expect: null_tensor out-of-bounds
    }
    void wild() {
        *(int*)0x7000000 = 1;  // expect: wild out-of-bounds
    }
    void by_zero() {
        words[0] = N / words[1];  // expect: by_zero bad-parameter
    }
    void recursion() { recursion(); }  // expect: recursion out-of-bounds
    void endless() {
        for (volatile int i = 0; i < 1;) {}  // expect: endless deadlock
    }

    void globals() {
        perCore += block_idx;
        SyncAll();
        words[16 * block_idx] = perCore;
    }
    void polled() {
        if (block_idx == 1) WriteGmByPassDCache(words, 7);
        while (ReadGmByPassDCache(words) != 7) {}
        words[16 + 16 * block_idx] = 1;
    }
    void grouped() {
        GroupBarrier<PipeMode::MTE3_MODE> barrier((GM_ADDR)(words + 32), 1, 1);
        if (block_idx == 1) {
            Duplicate(tile, 9.0f, N);
            PipeBarrier<PIPE_ALL>();
            DataCopy(yGm, tile, N);
            barrier.Arrive(0);
        } else {
            barrier.Wait(0);
            words[0] = yGm.GetValue(5);
        }
    }
    void raw() {
        Pair* pairs = (Pair*)words;
        pairs[0] = {1, 2};
        pairs[1] = pairs[0];
        pairs[1].second += 40;
        yGm(2) = xGm(1) + float(half(0.1)) + float(bfloat16_t(1.00390625f));
    }
};

extern "C" __global__ __aicore__ void cases(GM_ADDR x, GM_ADDR y, GM_ADDR words) {
    Case it;
    it.Init(x, y, words);
#define CASE(name) &Case::name,
    void (Case::*all[])() = {CASES};
    (it.*all[TILING_KEY_VAR])();
}
