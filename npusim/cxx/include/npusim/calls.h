// The calls whose C++ form cannot be worked out from an instruction's declaration.
#pragma once

enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

inline void pipe_barrier(pipe_t pipe) { npusim::call("pipe_barrier({})", pipe); }
inline void set_flag(pipe_t src, pipe_t dst, int32_t id) { npusim::call("TQueSync({}, {}).set_flag({})", src, dst, id); }
inline void wait_flag(pipe_t src, pipe_t dst, int32_t id) { npusim::call("TQueSync({}, {}).wait_flag({})", src, dst, id); }
inline int64_t get_block_idx() { return block_idx; }
inline int64_t get_block_num() { return block_num; }
// The address is for the runtime's own cross-core messages, which are not kept in GM here.
inline void set_ffts_base_addr(uint64_t) {}

namespace AscendC {

#define NPUSIM_LOCAL(T) const LocalTensor<T>&
#define NPUSIM_WORKSPACES const GlobalTensor<int32_t>& gm, const LocalTensor<int32_t>& ub

// The core and the launch.
inline int64_t GetBlockIdx() { return block_idx; }
inline int64_t GetBlockNum() { return block_num; }
inline int64_t GetSubBlockIdx() { return npusim::call<int64_t>("get_sub_block_idx()"); }
inline int64_t GetSubBlockNum() { return npusim::call<int64_t>("get_sub_block_num()"); }
inline int64_t GetTaskRatio() { return npusim::call<int64_t>("get_task_ratio()"); }
inline int64_t GetTaskRation() { return GetTaskRatio(); }
inline int64_t GetSystemCycle() { return npusim::call<int64_t>("get_system_cycle()"); }
inline void GetArchVersion(uint32_t& version) { version = npusim::call<uint32_t>("get_arch_version()"); }
inline void InitSocState() { npusim::call("init_soc_state()"); }
inline void Trap() { npusim::call("trap()"); }
inline void ICachePreLoad(int64_t length) { npusim::call("icache_preload({})", length); }
template <class T> void DataCachePreload(const GlobalTensor<uint64_t>& src, T offset) { npusim::call("data_cache_preload({}, {})", src, offset); }
inline void SetSysWorkspace(GM_ADDR workspace) { npusim::call("set_sys_workspace({})", npusim::Address<uint8_t>{workspace}); }
inline void SetSysWorkspaceForce(GM_ADDR workspace) { SetSysWorkspace(workspace); }
inline GM_ADDR GetSysWorkSpacePtr() { return npusim::call<GM_ADDR>("b.address(get_sys_workspace())"); }
inline GM_ADDR GetUserWorkspace(GM_ADDR workspace) { return npusim::call<GM_ADDR>("b.address(get_user_workspace({}))", npusim::Address<uint8_t>{workspace}); }
// They let the next kernel start early. Here a stream's kernels never overlap, which both calls allow.
template <pipe_t = PIPE_MTE3, pipe_t = PIPE_FIX> void SetNextTaskStart() {}
inline void WaitPreTaskEnd() {}

// Synchronisation.
template <pipe_t pipe> void PipeBarrier() { pipe_barrier(pipe); }
template <HardEvent event> void SetFlag(int32_t id) { npusim::call("set_flag({}, {})", event, id); }
template <HardEvent event> void WaitFlag(int32_t id) { npusim::call("wait_flag({}, {})", event, id); }
template <pipe_t src, pipe_t dst> struct TQueSync {
    void SetFlag(TEventID id) { set_flag(src, dst, id); }
    void WaitFlag(TEventID id) { wait_flag(src, dst, id); }
};
template <MemDsbT kind> void DataSyncBarrier() { npusim::call("data_sync_barrier({})", kind); }
template <bool isAIVOnly = true> void SyncAll() { npusim::call("sync_all({})", isAIVOnly); }
template <bool isAIVOnly = true> void SyncAll(NPUSIM_WORKSPACES, int32_t cores = 0) { npusim::call("sync_all({}, {}, {}, {})", gm, ub, cores, isAIVOnly); }
template <bool isAIVOnly = true> void IBSet(NPUSIM_WORKSPACES, int32_t block, int32_t id) { npusim::call("ib_set({}, {}, {}, {}, {})", gm, ub, block, id, isAIVOnly); }
template <bool isAIVOnly = true> void IBWait(NPUSIM_WORKSPACES, int32_t block, int32_t id) { npusim::call("ib_wait({}, {}, {}, {}, {})", gm, ub, block, id, isAIVOnly); }
inline void InitDetermineComputeWorkspace(NPUSIM_WORKSPACES) { npusim::call("init_determine_compute_workspace({}, {})", gm, ub); }
inline void WaitPreBlock(NPUSIM_WORKSPACES) { npusim::call("wait_pre_block({}, {})", gm, ub); }
inline void NotifyNextBlock(NPUSIM_WORKSPACES) { npusim::call("notify_next_block({}, {})", gm, ub); }
template <uint8_t mode, pipe_t pipe> void CrossCoreSetFlag(uint16_t id) { npusim::call("cross_core_set_flag({}, {}, {})", id, mode, pipe); }
template <uint8_t mode = 0, pipe_t pipe = PIPE_S> void CrossCoreWaitFlag(uint16_t id) { npusim::call("cross_core_wait_flag({}, {}, {})", id, mode, pipe); }

enum class PipeMode { SCALAR_MODE, MTE3_MODE, MAX };
template <PipeMode mode> struct GroupBarrier : npusim::Object {
    GroupBarrier(GM_ADDR workspace, uint32_t arrivers, uint32_t waiters) {
        Made("b.keep(b.group_barrier({}, {}, {}))", npusim::Address<uint8_t>{workspace}, arrivers, waiters);
    }
    void Arrive(uint32_t) { npusim::call("{}.arrive()", *this); }
    void Wait(uint32_t) { npusim::call("{}.wait()", *this); }
};

// The scalar unit.
template <class T, CacheLine lines, DcciDst where = DcciDst::CACHELINE_OUT> void DataCacheCleanAndInvalid(const GlobalTensor<T>& dst) {
    npusim::call("data_cache_clean_and_invalid({}, {}, {})", lines, where, dst);
}
template <class T> T ReadGmByPassDCache(T* at) { return npusim::call<T>("read_gm_by_pass_d_cache({})", npusim::Address<T>{at}); }
template <class T> void WriteGmByPassDCache(T* at, npusim::Same<T> value) { npusim::call("write_gm_by_pass_d_cache({}, {})", npusim::Address<T>{at}, value); }
template <class T> float ToFloat(const T& value) { return float(value); }
inline bfloat16_t ToBfloat16(float value) { return npusim::call<bfloat16_t>("to_bfloat16({})", value); }
template <class T, class U, RoundMode mode> U ScalarCast(T value) { return npusim::call<U>("scalar_cast({}, {}, {})", value, npusim::Type<U>{}, mode); }
template <class T, class U, RoundMode mode> U Cast(T value) { return ScalarCast<T, U, mode>(value); }
inline bfloat16_t Cast(const float& value) { return ToBfloat16(value); }
inline float Cast(const bfloat16_t& value) { return value; }
inline int64_t ScalarCountLeadingZero(uint64_t value) { return npusim::call<int64_t>("scalar_count_leading_zero({})", value); }
inline int64_t CountLeadingZero(uint64_t value) { return ScalarCountLeadingZero(value); }
inline int64_t CountBitsCntSameAsSignBit(int64_t value) { return npusim::call<int64_t>("count_bits_cnt_same_as_sign_bit({})", value); }
template <int bit> int64_t ScalarGetCountOfValue(uint64_t value) { return npusim::call<int64_t>("scalar_get_count_of_value({}, {})", value, bit); }
template <int bit> int64_t ScalarGetSFFValue(uint64_t value) { return npusim::call<int64_t>("scalar_get_sff_value({}, {})", value, bit); }
template <int bit> int64_t GetBitCount(uint64_t value) { return ScalarGetCountOfValue<bit>(value); }
template <int bit> int64_t GetSFFValue(uint64_t value) { return ScalarGetSFFValue<bit>(value); }
template <class T, class U = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>> U GetScalarBitcodeValue(T value) {
    U bits{};
    return memcpy(&bits, &value, sizeof(T) < sizeof(U) ? sizeof(T) : sizeof(U)), bits;
}

// Registers that instructions leave behind.
template <class T> T GetAccVal() { return npusim::call<T>("get_acc_val({})", npusim::Type<T>{}); }
inline int64_t GetAccVal() { return GetScalarBitcodeValue(GetAccVal<float>()); }
template <class T> T GetReduceRepeatSumSpr() { return GetAccVal<T>(); }
template <class T> void GetReduceMaxMinCount(T& value, T& index) {
    npusim::Numbers result = npusim::call_for_numbers("get_reduce_max_min_count({})", npusim::Type<T>{});
    value = T(result[0]), index = GetScalarBitcodeValue<uint32_t, T>(result[1]);
}
template <class T> void GetReduceMaxMinCount(T& value) { T index; GetReduceMaxMinCount(value, index); }
template <class T, class... Index> void GetReduceRepeatMaxMinSpr(T& value, Index&... index) { GetReduceMaxMinCount(value, index...); }
inline int64_t GetGatherMaskRemainCount() { return npusim::call<int64_t>("get_gather_mask_remain_count()"); }
inline void GetMrgSortResult(uint16_t& a, uint16_t& b, uint16_t& c, uint16_t& d) {
    npusim::Numbers counts = npusim::call_for_numbers("get_mrg_sort_result()");
    a = counts[0], b = counts[1], c = counts[2], d = counts[3];
}

// Not public, but operators call it.
struct AscendCUtils {
    template <class T> static void SetMask(int32_t length) { SetVectorMask<T>(length); }
    template <class T> static void SetMask(uint64_t high, uint64_t low) { SetVectorMask<T>(high, low); }
    static int64_t GetRsvdCnt() { return GetGatherMaskRemainCount(); }
    static constexpr int32_t GetBitSize(int32_t bytes) { return bytes * ONE_BYTE_BIT_SIZE; }
    static constexpr int32_t GetC0Count(int32_t elementBytes) { return ONE_BLK_SIZE / elementBytes; }
};

// Vector instructions with lists, results or odd template arguments.
template <class T, TPosition pos = TPosition::MAX> void SetPadValue(T value) { npusim::call("set_pad_value({}, {})", value, pos); }
template <class T, SELMODE mode> void Select(NPUSIM_LOCAL(T) dst, NPUSIM_LOCAL(T) src0, NPUSIM_LOCAL(T) src1, int32_t repeats, const BinaryRepeatParams& params) {
    npusim::call("select({}, {}, {}, {}, {}, {})", dst, src0, src1, repeats, params, mode);
}
template <template <class> class Dst, template <class> class Src, class T>
void DataCopy(const Dst<T>& dst, const Src<T>& src, const SliceInfo dstSlices[], const SliceInfo srcSlices[], uint32_t dims = 1) {
    npusim::call("data_copy({}, {}, {}, {}, {})", dst, src, npusim::list(dstSlices, dims), npusim::list(srcSlices, dims), dims);
}

constexpr GatherMaskMode defaultGatherMaskMode = GatherMaskMode::DEFAULT;
template <class T, class U, GatherMaskMode mode = defaultGatherMaskMode>
void GatherMask(NPUSIM_LOCAL(T) dst, NPUSIM_LOCAL(T) src, NPUSIM_LOCAL(U) pattern, bool reduceMode, uint32_t mask, const GatherMaskParams& params, uint64_t& kept) {
    kept = npusim::call<uint64_t>("gather_mask({}, {}, {}, {}, {}, {})", dst, src, pattern, reduceMode, mask, params);
}
template <class T, GatherMaskMode mode = defaultGatherMaskMode>
void GatherMask(NPUSIM_LOCAL(T) dst, NPUSIM_LOCAL(T) src, uint8_t pattern, bool reduceMode, uint32_t mask, const GatherMaskParams& params, uint64_t& kept) {
    kept = npusim::call<uint64_t>("gather_mask({}, {}, {}, {}, {}, {})", dst, src, pattern, reduceMode, mask, params);
}

template <class T> void TransDataTo5HD(const LocalTensor<T> dst[], const LocalTensor<T> src[], const TransDataTo5HDParams& params) {
    npusim::call("trans_data_to_5hd({}, {}, {})", npusim::list(dst, NCHW_CONV_ADDR_LIST_SIZE), npusim::list(src, NCHW_CONV_ADDR_LIST_SIZE), params);
}
template <class T> void TransDataTo5HD(const uint64_t dst[], const uint64_t src[], const TransDataTo5HDParams& params) {
    npusim::call("trans_data_to_5hd({}, {}, {}, {})", npusim::list(dst, NCHW_CONV_ADDR_LIST_SIZE), npusim::list(src, NCHW_CONV_ADDR_LIST_SIZE), params, npusim::Type<T>{});
}

struct MrgSort4Info {
    uint16_t elementLengths[4] = {};
    bool ifExhaustedSuspension = false;
    uint32_t validBit = 0, repeatTimes = 1;
    MrgSort4Info() = default;
    MrgSort4Info(const uint16_t lengths[4], bool suspends, uint32_t valid, uint32_t repeats)
        : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]}, ifExhaustedSuspension(suspends), validBit(valid), repeatTimes(repeats) {}
    void Put() const { npusim::put_call("MrgSort4Info(", npusim::list(elementLengths, 4), ifExhaustedSuspension, validBit, repeatTimes); }
};
template <class T> struct MrgSortSrcList {
    LocalTensor<T> src1, src2, src3, src4;
    MrgSortSrcList() = default;
    MrgSortSrcList(NPUSIM_LOCAL(T) a, NPUSIM_LOCAL(T) b, NPUSIM_LOCAL(T) c, NPUSIM_LOCAL(T) d) : src1(a), src2(b), src3(c), src4(d) {}
    void Put() const { npusim::put_call("MrgSortSrcList(", npusim::Type<T>{}, src1, src2, src3, src4); }
};
template <class T> void MrgSort(NPUSIM_LOCAL(T) dst, const MrgSortSrcList<T>& src, const MrgSort4Info& info) { npusim::call("mrg_sort({}, {}, {})", dst, src, info); }
template <class T> void MrgSort4(NPUSIM_LOCAL(T) dst, const MrgSortSrcList<T>& src, const MrgSort4Info& info) { npusim::call("mrg_sort4({}, {}, {})", dst, src, info); }
template <class T, bool suspends = false>
void MrgSort(NPUSIM_LOCAL(T) dst, const MrgSortSrcList<T>& src, const uint16_t counts[4], uint32_t sorted[4], uint16_t validBit, int32_t repeats) {
    npusim::Numbers taken = npusim::call_for_numbers("mrg_sort({}, {}, {}, (taken := [0] * 4), {}, {}, {}) or taken", dst, src, npusim::list(counts, 4), validBit, repeats, suspends);
    for (int n = 0; suspends && n < 4; n++) sorted[n] = taken[n];
}
template <class T> uint32_t GetSortLen(uint32_t count) { return npusim::call<uint32_t>("get_sort_len({}, {})", count, npusim::Type<T>{}); }
template <class T> uint32_t GetSortOffset(uint32_t offset) { return npusim::call<uint32_t>("get_sort_offset({}, {})", offset, npusim::Type<T>{}); }

// The advanced library.
template <class T> void Concat(LocalTensor<T>& dst, NPUSIM_LOCAL(T) src, NPUSIM_LOCAL(T) tmp, int32_t repeats) {
    dst = LocalTensor<T>::From("adv.concat((dst := L.copy({1})), {2}, {3}, {4}) or dst", dst, src, tmp, repeats);
}
template <class T, bool reuses = false> void Swish(NPUSIM_LOCAL(T) dst, NPUSIM_LOCAL(T) src, uint32_t count, npusim::Same<T> scalar) {
    npusim::call("adv.swish({}, {}, {}, {})", dst, src, scalar, count);
}
template <class T, class U, bool reuses = false> void Axpy(NPUSIM_LOCAL(T) dst, NPUSIM_LOCAL(U) src, npusim::Same<U> scalar, NPUSIM_LOCAL(uint8_t) tmp, uint32_t count) {
    npusim::call("adv.axpy({}, {}, {}, {}, {}, {})", dst, src, scalar, count, tmp, reuses);
}

namespace Pattern::Reduce {
struct AR { static constexpr ReducePattern value = ReducePattern::AR; };
struct RA { static constexpr ReducePattern value = ReducePattern::RA; };
}

struct CumSumConfig { bool isLastAxis = true, isReuseSource = false, outputLastRow = false; };
inline constexpr CumSumConfig defaultCumSumConfig = {true, false, true};
template <class T, const CumSumConfig& config = defaultCumSumConfig, class Tmp>
void CumSum(NPUSIM_LOCAL(T) dst, NPUSIM_LOCAL(T) lastRow, NPUSIM_LOCAL(T) src, const Tmp& tmp, const CumSumInfo& info) {
    npusim::call("adv.cumsum({}, {}, {}, {}, {}, {}, {}, {})", dst, lastRow, src, info, tmp, config.isLastAxis, config.isReuseSource, config.outputLastRow);
}
template <class T, const CumSumConfig& config = defaultCumSumConfig>
void CumSum(NPUSIM_LOCAL(T) dst, NPUSIM_LOCAL(T) lastRow, NPUSIM_LOCAL(T) src, const CumSumInfo& info) { CumSum<T, config>(dst, lastRow, src, npusim::Text{"None"}, info); }

struct SoftMaxShapeInfo { uint32_t srcM = 0, srcK = 0, oriSrcM = 0, oriSrcK = 0; };
template <class T, bool reuses, bool isBasicBlock, class Stat, class Tmp>
void SoftMaxOf(NPUSIM_LOCAL(T) dst, const Stat& sum, const Stat& max, NPUSIM_LOCAL(T) src, const Tmp& tmp, const SoftMaxTiling& tiling, const SoftMaxShapeInfo& given) {
    uint32_t shape[] = {given.srcM, given.srcK}, original[] = {given.oriSrcM, given.oriSrcK};
    ShapeInfo info = given.srcM && given.srcK ? ShapeInfo(2, shape, 2, original, DataFormat::ND) : src.GetShapeInfo();
    npusim::call("adv.softmax({}, {}, {}, L.copy({}, {}), {}, {}, {}, {})", dst, sum, max, src, info, tiling, tmp, reuses, isBasicBlock);
}
#define NPUSIM_SOFTMAX(sum, max, tmp, ...)                                                                        \
    template <class T, bool reuses = false, bool isBasicBlock = false>                                            \
    void SoftMax(NPUSIM_LOCAL(T) dst, __VA_ARGS__, const SoftMaxTiling& tiling, const SoftMaxShapeInfo& info = {}) { \
        SoftMaxOf<T, reuses, isBasicBlock>(dst, sum, max, src, tmp, tiling, info);                                \
    }
NPUSIM_SOFTMAX(npusim::NONE, npusim::NONE, npusim::NONE, NPUSIM_LOCAL(T) src)
NPUSIM_SOFTMAX(npusim::NONE, npusim::NONE, tmp, NPUSIM_LOCAL(T) src, NPUSIM_LOCAL(uint8_t) tmp)
NPUSIM_SOFTMAX(sum, max, npusim::NONE, const npusim::AnyLocal& sum, const npusim::AnyLocal& max, NPUSIM_LOCAL(T) src)
NPUSIM_SOFTMAX(sum, max, tmp, const npusim::AnyLocal& sum, const npusim::AnyLocal& max, NPUSIM_LOCAL(T) src, NPUSIM_LOCAL(uint8_t) tmp)

// Printing.
template <class T> auto Printable(T value) {
    if constexpr (npusim::is_float<T>) return double(value);
    else return value;
}
template <class... A> void printf(const char* format, A... values) { ::printf(format, Printable(values)...), fflush(stdout); }
template <class... A> void PRINTF(const char* format, A... values) { AscendC::printf(format, values...); }
template <class... A> void FailAssert(const char* condition, const char* format = "", A... values) {
    char text[512];
    snprintf(text, sizeof text, format, Printable(values)...);
    npusim::call("b.failed_assert(string({}), string({}))", condition, +text);
}
template <class Tensor> void DumpTensor(const Tensor& tensor, uint32_t desc, uint32_t count) { npusim::call("dump_tensor({}, {}, {})", tensor, desc, count); }
template <class Tensor> void DumpTensor(const Tensor& tensor, uint32_t desc, uint32_t count, const ShapeInfo& info) { npusim::call("dump_tensor({}, {}, {}, {})", tensor, desc, count, info); }
template <class Tensor> void DumpAccChkPoint(const Tensor& tensor, uint32_t desc, uint32_t offset, uint32_t count) { DumpTensor(tensor[offset], desc, count); }
inline void PrintTimeStamp(uint32_t desc) { npusim::call("print_time_stamp({})", desc); }

#undef NPUSIM_SOFTMAX
#undef NPUSIM_WORKSPACES
#undef NPUSIM_LOCAL

}  // namespace AscendC

using AscendC::GetSysWorkSpacePtr;
inline int64_t get_acc_val() { return AscendC::GetAccVal(); }
