// Constants, scalar helpers and type traits, which never reach the simulator.
#pragma once
#include <limits>
#include <tuple>

namespace npusim {
constexpr Text NONE{"None"};

// A lane count, or two words of lane bits.
struct Mask {
    uint64_t count = 0;
    const uint64_t* bits = nullptr;
    template <class T, class = std::enable_if_t<std::is_convertible_v<T, uint64_t>>> Mask(T count) : count(count) {}
    template <class T, class = std::enable_if_t<sizeof(T) == 8>> Mask(T* bits) : bits((const uint64_t*)bits) {}
    void Put() const { bits ? put_call("(", bits[0], bits[1]) : put(count); }
};
}  // namespace npusim

namespace AscendC {

constexpr int32_t MIX = 0, AIC = 1, AIV = 2;
constexpr int32_t DEFAULT_BLK_NUM = 8, DEFAULT_BLK_STRIDE = 1, DEFAULT_C0_SIZE = 32, BLOCK_CUBE = 16, BYTE_PER_FRACTAL = 512;
constexpr uint8_t DEFAULT_REPEAT_STRIDE = 8, HALF_DEFAULT_REPEAT_STRIDE = 4, ONE_FOURTH_DEFAULT_REPEAT_STRIDE = 2;
constexpr uint8_t DEFAULT_DATA_COPY_NBURST = 1, DEFAULT_DATA_COPY_STRIDE = 0, MAX_REPEAT_TIMES = 255, ONE_BYTE_BIT_SIZE = 8;
constexpr uint16_t ONE_BLK_SIZE = 32, ONE_REPEAT_BYTE_SIZE = 256;
constexpr int32_t NCHW_CONV_ADDR_LIST_SIZE = 16, MRG_SORT_ELEMENT_LEN = 4;
constexpr int32_t B8_BYTE_SIZE = 1, B16_BYTE_SIZE = 2, B32_BYTE_SIZE = 4, B64_BYTE_SIZE = 8;
constexpr int32_t B8_DATA_NUM_PER_BLOCK = 32, B16_DATA_NUM_PER_BLOCK = 16, B32_DATA_NUM_PER_BLOCK = 8;
constexpr int32_t B16_DATA_NUM_PER_REPEAT = 128, B32_DATA_NUM_PER_REPEAT = 64;
constexpr uint32_t ONE_REPEAT_HALF_SIZE = 128, ONE_REPEAT_FLOAT_SIZE = 64, ONE_BLK_HALF_NUM = 16, ONE_BLK_FLOAT_NUM = 8;
constexpr uint64_t MASK_PLACEHOLDER = 0, MASK_PLACEHOLDER_LIST[2] = {}, FULL_MASK = ~0ull;
constexpr uint32_t TOTAL_UB_SIZE = NPUSIM_UB_SIZE, TOTAL_VEC_LOCAL_SIZE = NPUSIM_USABLE_UB_SIZE;

constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }
constexpr uint32_t GetVecLen() { return ONE_REPEAT_BYTE_SIZE; }
constexpr uint32_t GetUBSizeInBytes() { return TOTAL_UB_SIZE; }
constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return (a + b - 1) / b; }
constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return DivCeil(a, b) * b; }
constexpr int32_t CeilDivision(int32_t a, int32_t b) { return b ? (a + b - 1) / b : 0; }
template <class T, class U, class = std::enable_if_t<std::is_integral_v<T>>> constexpr auto Ceil(T a, U b) { return b ? (a + b - 1) / b : 0; }

template <class T, class U> using IsSameType = std::is_same<T, U>;
template <bool condition, class T, class U> using Conditional = std::conditional<condition, T, U>;
template <class T, class... Options> constexpr bool SupportType() { return (std::is_same_v<T, Options> || ...); }

namespace Std {
using std::add_const, std::add_const_t, std::add_cv, std::add_cv_t, std::add_lvalue_reference, std::add_lvalue_reference_t,
    std::add_pointer, std::add_pointer_t, std::add_rvalue_reference, std::add_rvalue_reference_t, std::add_volatile,
    std::add_volatile_t, std::bool_constant, std::conditional, std::conditional_t, std::decay, std::decay_t, std::declval,
    std::enable_if, std::enable_if_t, std::false_type, std::forward, std::get, std::index_sequence, std::integral_constant,
    std::is_array, std::is_array_v, std::is_base_of, std::is_base_of_v, std::is_const, std::is_const_v, std::is_convertible,
    std::is_convertible_v, std::is_integral, std::is_integral_v, std::is_pointer, std::is_pointer_v, std::is_reference,
    std::is_reference_v, std::is_same, std::is_same_v, std::is_void, std::is_void_v, std::make_index_sequence,
    std::make_tuple, std::move, std::remove_const, std::remove_const_t, std::remove_cv, std::remove_cv_t, std::remove_pointer,
    std::remove_pointer_t, std::remove_reference, std::remove_reference_t, std::remove_volatile, std::remove_volatile_t,
    std::tie, std::true_type, std::tuple, std::tuple_element, std::tuple_size;
template <class T> using is_floating_point = std::bool_constant<npusim::is_float<std::remove_cv_t<T>>>;
template <class T> constexpr bool is_floating_point_v = is_floating_point<T>::value;
template <class T, class... Options> constexpr bool is_one_of_v = SupportType<T, Options...>();
template <class T, class U> constexpr T min(T a, U b) { return a < b ? a : b; }
template <class T, class U> constexpr T max(T a, U b) { return a > b ? a : b; }
template <class T> constexpr T abs(T a) { return a < 0 ? -a : a; }
template <class T> T sqrt(T a) { return T(std::sqrt(double(a))); }
template <class T, class U> constexpr auto ceil_div(T a, U b) { return (a + b - 1) / b; }
template <class T, class U> constexpr auto ceil_align(T a, U b) { return ceil_div(a, b) * b; }
}  // namespace Std

}  // namespace AscendC

using std::abs, std::sqrt;
template <class T, class U, class = std::enable_if_t<!std::is_class_v<T>>> constexpr std::common_type_t<T, U> min(T a, U b) { return a < b ? a : b; }
template <class T, class U, class = std::enable_if_t<!std::is_class_v<T>>> constexpr std::common_type_t<T, U> max(T a, U b) { return a > b ? a : b; }

constexpr int32_t g_coreType = AscendC::AIV;
#define ASCEND_IS_AIV constexpr(true)
#define ASCEND_IS_AIC constexpr(false)
#define ASCEND_IS_NOT_AIV constexpr(false)
#define ASCEND_IS_NOT_AIC constexpr(true)
#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

// As in a build for the device, where the first three are compiled out.
#define ASSERT(...)
#define ASCENDC_ASSERT(...)
#define KERNEL_LOG(...)
#define ascendc_assert(condition, ...) ((condition) ? void() : AscendC::FailAssert(#condition, ##__VA_ARGS__))
