// The part of AscendCL that runs kernels. Every call is served by the method of program.py's Host that it names.
#pragma once
#include "npusim/dialect.h"

using aclError = int;
using aclFloat16 = uint16_t;
using aclrtContext = void*;
using aclrtStream = void*;
using aclrtEvent = void*;

constexpr aclError ACL_SUCCESS = 0, ACL_ERROR_NONE = 0, ACL_ERROR_INVALID_PARAM = 100000, ACL_ERROR_FAILURE = 500000;
constexpr uint32_t ACL_EVENT_SYNC = 1, ACL_EVENT_CAPTURE_STREAM_PROGRESS = 2, ACL_EVENT_TIME_LINE = 8;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY };
enum aclrtMemcpyKind { ACL_MEMCPY_HOST_TO_HOST, ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_DEVICE_TO_DEVICE, ACL_MEMCPY_DEFAULT };
enum aclrtRunMode { ACL_DEVICE, ACL_HOST };
enum aclrtDevAttr { ACL_DEV_ATTR_VECTOR_CORE_NUM = 201 };

namespace npusim {
template <class... A> aclError acl(const char* format, const A&... values) { return *send(format, "\tstatus", values...); }
template <class T, class... A> aclError acl_get(T* result, const char* format, const A&... values) {
    if (!result) return ACL_ERROR_INVALID_PARAM;
    const uint64_t* words = send(format, "\tstatus", values...);
    if (!words[0]) *result = T(words[1]);
    return words[0];
}
}  // namespace npusim

inline aclError aclInit(const char*) { return ACL_SUCCESS; }
inline aclError aclFinalize() { return ACL_SUCCESS; }
inline aclError aclrtSetDevice(int32_t device) { return npusim::acl("b.check_device({})", device); }
inline aclError aclrtGetDevice(int32_t* device) { return npusim::acl_get(device, "0"); }
inline aclError aclrtGetDeviceCount(uint32_t* count) { return npusim::acl_get(count, "1"); }
inline aclError aclrtGetRunMode(aclrtRunMode* mode) { return npusim::acl_get(mode, "{}", ACL_HOST); }
inline aclError aclrtGetDeviceInfo(uint32_t, aclrtDevAttr, int64_t* cores) { return npusim::acl_get(cores, "current_chip().vector_cores"); }
inline aclError aclrtSynchronizeDevice() { return npusim::acl("runtime.synchronize()"); }
inline aclError aclrtResetDevice(int32_t) { return aclrtSynchronizeDevice(); }
inline aclError aclrtCreateContext(aclrtContext* context, int32_t device) { return npusim::acl_get(context, "b.check_device({}) or 1", device); }
inline aclError aclrtSetCurrentContext(aclrtContext) { return ACL_SUCCESS; }
inline aclError aclrtDestroyContext(aclrtContext) { return ACL_SUCCESS; }
inline const char* aclrtGetSocName() { return npusim::call<const char*>("b.soc_name()"); }
inline const char* aclGetRecentErrMsg() { return npusim::call<const char*>("b.recent_error()"); }

inline aclError aclrtCreateStream(aclrtStream* stream) { return npusim::acl_get(stream, "b.keep(runtime.Stream())"); }
inline aclError aclrtDestroyStream(aclrtStream stream) { return npusim::acl("b.stream({}).destroy()", stream); }
inline aclError aclrtSynchronizeStream(aclrtStream stream) { return npusim::acl("b.stream({}).synchronize()", stream); }
inline aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t ms) { return npusim::acl("b.stream({}).synchronize({})", stream, ms); }

inline aclError aclrtCreateEvent(aclrtEvent* event) { return npusim::acl_get(event, "b.keep(runtime.Event())"); }
inline aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flags) { return npusim::acl_get(event, "b.keep(runtime.Event('latch', {}))", flags); }
inline aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flags) { return npusim::acl_get(event, "b.keep(runtime.Event('ex', {}))", flags); }
inline aclError aclrtDestroyEvent(aclrtEvent event) { return npusim::acl("b.event({}).destroy()", event); }
inline aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) { return npusim::acl("b.queue({1}, runtime.Event.record, b.event({0}))", event, stream); }
inline aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) { return npusim::acl("b.queue({1}, runtime.Event.reset, b.event({0}))", event, stream); }
inline aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) { return npusim::acl("b.queue({1}, runtime.Event.wait, b.event({0}))", event, stream); }
inline aclError aclrtSynchronizeEvent(aclrtEvent event) { return npusim::acl("b.event({}).synchronize()", event); }
inline aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end) {
    uint64_t ns = 0;
    aclError status = npusim::acl_get(&ns, "round(b.event({}).elapsed_time(b.event({})) * 1e6)", start, end);
    return *ms = int64_t(ns) / 1e6, status;
}

inline aclError aclrtMalloc(void** pointer, size_t size, aclrtMemMallocPolicy) { return npusim::acl_get(pointer, "b.allocate({})", size); }
inline aclError aclrtMallocHost(void** pointer, size_t size) { return npusim::acl_get(pointer, "b.allocate_host({})", size); }
inline aclError aclrtFree(void* pointer) { return npusim::acl("b.free({})", pointer); }
inline aclError aclrtFreeHost(void* pointer) { return npusim::acl("b.free_host({})", pointer); }
inline aclError aclrtMemcpy(void* dst, size_t room, const void* src, size_t count, aclrtMemcpyKind) {
    return npusim::acl("runtime.memcpy(b.bytes({0}, {3}, {1}), b.bytes({2}, {3}), {3})", dst, room, src, count);
}
inline aclError aclrtMemcpyAsync(void* dst, size_t room, const void* src, size_t count, aclrtMemcpyKind, aclrtStream stream) {
    return npusim::acl("b.queue({4}, runtime.memcpy_async, b.bytes({0}, {3}, {1}), b.bytes({2}, {3}))", dst, room, src, count, stream);
}
inline aclError aclrtMemset(void* dst, size_t room, int32_t value, size_t count) {
    return npusim::acl("runtime.memset(b.bytes({0}, {3}, {1}), {2}, {3})", dst, room, value, count);
}
inline aclError aclrtMemsetAsync(void* dst, size_t room, int32_t value, size_t count, aclrtStream stream) {
    return npusim::acl("b.queue({4}, runtime.memset_async, b.bytes({0}, {3}, {1}), {2})", dst, room, value, count, stream);
}

using aclmdlRI = void*;
enum aclmdlRICaptureMode { ACL_MODEL_RI_CAPTURE_MODE_GLOBAL, ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL, ACL_MODEL_RI_CAPTURE_MODE_RELAXED };
inline aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode) { return npusim::acl("b.begin_capture({})", stream); }
inline aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* graph) { return npusim::acl_get(graph, "b.end_capture({})", stream); }
inline aclError aclmdlRIExecuteAsync(aclmdlRI graph, aclrtStream stream) { return npusim::acl("b.queue({1}, b.graph({0}).replay)", graph, stream); }
inline aclError aclmdlRIDestroy(aclmdlRI graph) { return npusim::acl("b.destroy_graph({})", graph); }
inline aclError aclmdlRIDebugJsonPrint(aclmdlRI graph, const char* path, uint32_t) { return npusim::acl("b.describe_graph({}, string({}))", graph, path); }

inline float aclFloat16ToFloat(aclFloat16 bits) { return __builtin_bit_cast(half, bits); }
inline aclFloat16 aclFloatToFloat16(float value) { return __builtin_bit_cast(aclFloat16, half(value)); }
