// What an operator's entry file uses: tiling data, tiling keys and template selectors.
#pragma once

namespace npusim {

// Fills a struct from the dict of the launch. `npusim.load` defines it for the keys that the dict has.
template <class T> void fill(T& target, int argument);

// It exists only for an index that the array has.
template <class Array, size_t index> std::enable_if_t<(index < std::extent_v<std::remove_reference_t<Array>>)> inside();

template <class T> void fill_field(T& field, int argument, const char* path, int index = -1) {
    if constexpr (std::is_array_v<T>) {
        int count = call<int>("b.field_length({}, string({}), {})", argument, path, sizeof(T) / sizeof(std::remove_all_extents_t<T>));
        for (int n = 0; n < count; n++) fill_field(((std::remove_all_extents_t<T>*)&field)[n], argument, path, n);
    } else if constexpr (std::is_class_v<T> && !is_float<T>) {
        call("b.refuse_number(string({}))", path);
    } else {
        field = call<T>("b.field({}, string({}), {}, {})", argument, path, index, Type<T>{});
    }
}

template <class T> T tiling_data(const void* address) {
    T data{};
    int argument = call<int>("b.read_tiling({}, {}, {})", address, &data, sizeof data);
#ifdef NPUSIM_LOADED
    if (argument >= 0) fill(data, argument);
#endif
    return data;
}

template <class T> T parameter(int position) {
    if constexpr (std::is_pointer_v<T>) return call<T>("b.pointer_argument({})", position);
    else if constexpr (std::is_class_v<T> && !is_float<T>) return tiling_data<T>(parameter<void*>(position));
    else return call<T>("b.number_argument({}, {})", position, Type<T>{});
}

template <class... A, size_t... positions> void enter(void (*kernel)(A...), std::index_sequence<positions...>) {
    call("b.check_count({})", sizeof...(A));
    begin_block();
    kernel(parameter<std::decay_t<A>>(positions)...);
}
template <class... A> void enter(void (*kernel)(A...)) { enter(kernel, std::index_sequence_for<A...>{}); }

}  // namespace npusim

#define GET_TILING_DATA_WITH_STRUCT(Struct, name, address) Struct name = npusim::tiling_data<Struct>(address)
#define GET_TILING_DATA(name, address) GET_TILING_DATA_WITH_STRUCT(NpusimTilingData, name, address)
#define GET_TILING_DATA_MEMBER(Struct, member, name, address) \
    Struct name##Whole = npusim::tiling_data<Struct>(address); \
    auto& name = name##Whole.member
#define GET_TILING_DATA_PTR_WITH_STRUCT(Struct, name, address) \
    Struct name##Whole = npusim::tiling_data<Struct>(address); \
    Struct* name = &name##Whole
#define REGISTER_TILING_DEFAULT(Struct) using NpusimTilingData = Struct
#define REGISTER_TILING_FOR_TILINGKEY(...)
#define REGISTER_NONE_TILING
#define TILING_KEY_VAR npusim::call<uint64_t>("b.tiling_key()")
#define TILING_KEY_IS(key) (TILING_KEY_VAR == (key))
#define KERNEL_TASK_TYPE_DEFAULT(type) (strstr(#type, "AIC_") ? npusim::not_modelled("a kernel with cube cores") : void())
#define KERNEL_TASK_TYPE(key, type) (strstr(#type, "AIC_") && TILING_KEY_IS(key) ? KERNEL_TASK_TYPE_DEFAULT(type) : void())
#define ASCENDC_TPL_ARGS_DECL(...)
#define ASCENDC_TPL_SEL(...)
#define ASCENDC_TPL_1_BW 1
#define ASCENDC_TPL_2_BW 2
#define ASCENDC_TPL_4_BW 4
#define ASCENDC_TPL_8_BW 8
