// What the device's compiler has built in: qualifiers, 16-bit floats and the launch syntax. Also the way to Python.
#pragma once
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <type_traits>

#define __global__
#define __aicore__
#define __host__
#define __host_aicore__
#define __vector__
#define __cube__ _Pragma("GCC error \"a kernel with cube cores is not modelled by npusim\"")
#define __mix__(cubes, vectors) NPUSIM_CUBES_##cubes
#define NPUSIM_CUBES_0
#define NPUSIM_CUBES_1 __cube__
#define __schedmode__(...)
#define __simd_vf__
#define __simd_callee__
#define __gm__
#define __ubuf__
#define __local_mem__
#define __BLOCK_LOCAL__
#define __forceinline__ inline
#define __inout_pipe__(...)
#define __in_pipe__(...)
#define __out_pipe__(...)
#define GM_ADDR uint8_t*

using half = _Float16;
using float16_t = half;
using float32_t = float;

struct bfloat16_t {
    uint16_t bits;
    bfloat16_t() = default;
    template <class T, class = std::enable_if_t<std::is_arithmetic_v<T> || std::is_same_v<T, half>>>
    constexpr bfloat16_t(T value) : bits(rounded(__builtin_bit_cast(uint32_t, float(value)))) {}
    constexpr operator float() const { return __builtin_bit_cast(float, uint32_t(bits) << 16); }

private:
    static constexpr uint16_t rounded(uint32_t wide) {
        return (wide & 0x7FFFFFFF) > 0x7F800000 ? wide >> 16 | 0x40 : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
    }
};
#define __bf16 bfloat16_t

// For speed, on code that cannot touch GM or write a global: no instrumentation, and no call even at -O0.
#ifdef __clang__
#define NPUSIM_UNWATCHED __attribute__((no_sanitize("thread", "coverage")))
#else
#define NPUSIM_UNWATCHED __attribute__((no_sanitize("thread"), no_sanitize_coverage))
#endif
#define NPUSIM_INLINE __attribute__((always_inline)) inline

extern "C" {
size_t npusim_mark();
void npusim_text(const char* text);
void npusim_word(const char* text, uint64_t word);
const uint64_t* npusim_send(const char* format, size_t mark);
int npusim_is_served();
}

// A request is a Python expression with a `{}` for each argument. Every argument adds its words, and the text that
// reads them back: `i[#]`, `u[#]` and `f[#]` are a word as int64, uint64 and double. See library.py.
namespace npusim {

template <class T> struct Identity { using type = T; };
// A parameter that takes no part in deducing T.
template <class T> using Same = typename Identity<T>::type;
template <class T> constexpr bool is_float = std::is_floating_point_v<T> || std::is_same_v<T, half> || std::is_same_v<T, bfloat16_t>;
template <class T> constexpr const char* enum_reader = "i[#]";
struct Int4 { uint8_t bits; };

template <class Qualified> constexpr const char* name_of() {
    using T = std::remove_cv_t<Qualified>;
    constexpr bool is_signed = std::is_signed_v<T> || std::is_same_v<T, bool>;
    if (std::is_same_v<T, Int4>) return "element_type('int4')";
    if (std::is_same_v<T, bfloat16_t>) return "bfloat16";
    if (is_float<T>) return sizeof(T) == 2 ? "float16" : sizeof(T) == 4 ? "float32" : "float64";
    if (sizeof(T) == 1) return is_signed ? "int8" : "uint8";
    if (sizeof(T) == 2) return is_signed ? "int16" : "uint16";
    if (sizeof(T) == 4) return is_signed ? "int32" : "uint32";
    if (sizeof(T) == 8) return is_signed ? "int64" : "uint64";
    return "element_type('struct')";
}

template <class T> constexpr const char* type_name = name_of<T>();

// A number may be a reference into GM, so its read is left to the hooks.
template <class T, std::enable_if_t<!std::is_class_v<T> || is_float<T>, int> = 0> void put(const T& value) {
    if constexpr (is_float<T>) npusim_word("f[#]", __builtin_bit_cast(uint64_t, double(value)));
    else if constexpr (std::is_same_v<T, bool>) npusim_word("u[#] != 0", value);
    else if constexpr (std::is_enum_v<T>) npusim_word(enum_reader<T>, uint64_t(value));
    else if constexpr (std::is_signed_v<T>) npusim_word("i[#]", value);
    else npusim_word("u[#]", uint64_t(value));
}

template <class T, std::enable_if_t<std::is_class_v<T> && !is_float<T>, int> = 0> NPUSIM_INLINE void put(const T& value) { value.Put(); }

template <class... A> NPUSIM_UNWATCHED void put_call(const char* opening, const A&... values) {
    npusim_text(opening);
    ((put(values), npusim_text(", ")), ...);
    npusim_text(")");
}

struct Text {
    const char* text;
    NPUSIM_INLINE void Put() const { npusim_text(text); }
};
template <class T> struct Type {
    NPUSIM_INLINE void Put() const { npusim_text(type_name<T>); }
};
template <class T> struct List {
    const T* items;
    size_t count;
    void Put() const {
        npusim_text("[");
        for (size_t n = 0; n < count; n++) put(items[n]), npusim_text(", ");
        npusim_text("]");
    }
};
template <class T> List<T> list(const T* items, size_t count) { return {items, count}; }
template <class T> struct Address {
    const volatile void* pointer;
    void Put() const { put_call("b.pointer(", uintptr_t(pointer), Type<T>{}); }
};

template <class... A> NPUSIM_INLINE const uint64_t* send(const char* format, const char* result, const A&... values) {
    size_t mark = npusim_mark();
    ((npusim_text("\n"), put(values)), ...);
    npusim_text(result);
    return npusim_send(format, mark);
}

template <class R = void, class... A> NPUSIM_UNWATCHED R call(const char* format, const A&... values) {
    if constexpr (std::is_void_v<R>) send(format, "", values...);
    else if constexpr (is_float<R>) return R(__builtin_bit_cast(double, *send(format, "\tfloat", values...)));
    else if constexpr (std::is_class_v<R>) {
        R result;
        memcpy(&result, send(format, "\tint", values...), sizeof result);
        return result;
    } else return R(*send(format, "\tint", values...));
}

// For a call that gives several numbers, each exact as a double.
struct Numbers {
    const uint64_t* words;
    double operator[](size_t at) const { return __builtin_bit_cast(double, words[at]); }
};
template <class... A> Numbers call_for_numbers(const char* format, const A&... values) { return {send(format, "\tfloats", values...)}; }

inline void not_modelled(const char* what) { call("not_modelled(string({}))", what); }

inline int64_t block_index, block_count;
inline void begin_block() {
    Numbers numbers = call_for_numbers("get_block_idx(), get_block_num()");
    block_index = numbers[0], block_count = numbers[1];
}

// `kernel<<<blocks, _, stream>>>(arguments)` is rewritten as `Launch("kernel", blocks, _, stream)(lambda, arguments)`.
struct Launch {
    const char* name;
    int64_t blocks;
    void* stream;
    template <class Unused = int> Launch(const char* name, int64_t blocks, Unused = 0, void* stream = nullptr) : name(name), blocks(blocks), stream(stream) {}

    template <class Kernel, class... A> void operator()(Kernel kernel, A... arguments) const {
        auto body = [=] { begin_block(), kernel(arguments...); };
        using Body = decltype(body);
        void (*run)(void*) = [](void* closure) { (*static_cast<Body*>(closure))(); };
        call("b.launch(string({}), {}, {}, {}, {}, {})", name, blocks, stream, run, &body, sizeof body);
    }
};

}  // namespace npusim

inline int64_t &block_idx = npusim::block_index, &block_num = npusim::block_count;
