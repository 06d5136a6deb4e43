// Tensors, queues and buffers. Each holds a handle to the Python object that does the work.
#pragma once

namespace AscendC {

using QuePosition = TPosition;
using TEventID = int8_t;
using TTagType = int32_t;
using int4b_t = npusim::Int4;
template <class T> using PrimT = T;
constexpr int K_MAX_DIM = 8, K_MAX_SHAPE_DIM = 8;

struct ShapeInfo {
    uint8_t shapeDim = 0, originalShapeDim = 0;
    uint32_t shape[K_MAX_DIM] = {}, originalShape[K_MAX_DIM] = {};
    DataFormat dataFormat = DataFormat::ND;
    NPUSIM_INLINE ShapeInfo() = default;
    ShapeInfo(uint8_t dims, const uint32_t* extents, DataFormat format = DataFormat::ND) : ShapeInfo(dims, extents, dims, extents, format) {}
    ShapeInfo(uint8_t dims, const uint32_t* extents, uint8_t originalDims, const uint32_t* originalExtents, DataFormat format)
        : shapeDim(dims), originalShapeDim(originalDims), dataFormat(format) {
        for (int n = 0; n < dims && n < K_MAX_DIM; n++) shape[n] = extents[n];
        for (int n = 0; n < originalDims && n < K_MAX_DIM; n++) originalShape[n] = originalExtents[n];
    }
    void Put() const { npusim::put_call("ShapeInfo(", npusim::list(shape, shapeDim), npusim::list(originalShape, originalShapeDim), dataFormat); }
};
inline int GetShapeSize(const ShapeInfo& info) { return npusim::call<int>("get_shape_size({})", info); }

}  // namespace AscendC

namespace npusim {

struct Shaped {
    NPUSIM_INLINE Shaped() = default;
    AscendC::ShapeInfo shapeInfo_;
    void SetShapeInfo(const AscendC::ShapeInfo& info) { shapeInfo_ = info; }
    AscendC::ShapeInfo GetShapeInfo() const { return shapeInfo_; }
};

template <class T> constexpr int64_t bytes_of(int64_t count) { return std::is_same_v<T, Int4> ? count / 2 : uint64_t(count) * sizeof(T); }

// What `tensor(i)` gives: it reads or writes the element, depending on its use.
template <class Tensor, class T> struct Element {
    Tensor tensor;
    int64_t index;
    operator T() const { return tensor.GetValue(index); }
    void operator=(T value) const { tensor.SetValue(index, value); }
    void operator=(const Element& other) const { *this = T(other); }
    void operator+=(T value) const { *this = T(T(*this) + value); }
    void operator-=(T value) const { *this = T(T(*this) - value); }
    void operator*=(T value) const { *this = T(T(*this) * value); }
    void operator/=(T value) const { *this = T(T(*this) / value); }
};

// A LocalTensor of any element type: a byte offset from a tensor that Python has handed out.
struct AnyLocal : Shaped {
    NPUSIM_INLINE AnyLocal() = default;
    // The compiler lets a reference go one past an array's end. What lies there lacks the seal.
    static constexpr uint32_t SEAL = 0x5EA1C0DE;
    uint32_t seal_ = SEAL, handle_ = 0, offset_ = 0;
    const char* type_;
    // Runs of GetValue and SetValue are kept in the Python tensor, so each site asks for one of its own.
    NPUSIM_INLINE void Put(const char* closing = "]") const {
        if (seal_ != SEAL) return npusim_text("b.stray()");
        npusim_word("L[u[#], ", uint64_t(handle_) << 32 | offset_);
        npusim_text(type_), npusim_text(closing);
    }
};
struct OwnLocal {
    const AnyLocal& tensor;
    NPUSIM_INLINE void Put() const { tensor.Put(", SITE]"); }
};

// The Python object is made on first use, because a C++ constructor may run outside the kernel.
struct Object {
    mutable uint32_t handle_ = 0;
    NPUSIM_INLINE void Put() const { npusim_word("O[u[#]]", handle_); }
    template <class... A> NPUSIM_INLINE const Object& Made(const char* format, const A&... values) const {
        if (!handle_) handle_ = call<uint32_t>(format, values...);
        return *this;
    }
};

}  // namespace npusim

namespace AscendC {

template <class T> class LocalTensor : public npusim::AnyLocal {
public:
    using PrimType = T;
    NPUSIM_INLINE LocalTensor() { type_ = npusim::type_name<T>; }
    LocalTensor(TPosition pos, uint32_t addr, uint32_t tileSize) : LocalTensor(From("LocalTensor({}, {}, {}, {})", pos, addr, tileSize)) {}
    explicit LocalTensor(uint32_t addr) : LocalTensor(TPosition::VECCALC, addr, 0) {}

    // The element type fills the format's first place.
    template <class... A> NPUSIM_UNWATCHED static LocalTensor From(const char* format, const A&... values) {
        LocalTensor tensor;
        tensor.handle_ = *npusim::send(format, "\ttensor", npusim::Type<T>{}, values...);
        return tensor;
    }
    LocalTensor operator[](uint32_t offset) const {
        LocalTensor tail = *this;
        tail.offset_ += npusim::bytes_of<T>(offset);
        return tail;
    }
    template <class U> LocalTensor<U> ReinterpretCast() const {
        LocalTensor<U> other;
        other.handle_ = handle_, other.offset_ = offset_, other.shapeInfo_ = shapeInfo_;
        return other;
    }
    T GetValue(uint32_t index) const { return npusim::call<T>("{}.get_value({})", npusim::OwnLocal{*this}, int32_t(index)); }
    template <class U> void SetValue(uint32_t index, U value) const { npusim::call("{}.set_value({}, {})", npusim::OwnLocal{*this}, int32_t(index), T(value)); }
    npusim::Element<LocalTensor, T> operator()(uint32_t index) const { return {*this, index}; }
    uint64_t GetPhyAddr(uint32_t offset = 0) const { return npusim::call<uint64_t>("{}.get_phy_addr()", (*this)[offset]); }
    uint32_t GetSize() const { return npusim::call<uint32_t>("{}.get_size()", *this); }
    uint32_t GetLength() const { return npusim::call<uint32_t>("{}.get_length()", *this); }
    int32_t GetPosition() const { return npusim::call<int32_t>("{}.get_position()", *this); }
    void SetBufferLen(uint32_t bytes) { handle_ = npusim::call<uint32_t>("L.resized({}, {})", *this, bytes), offset_ = 0; }
    void SetSize(uint32_t size) { SetBufferLen(npusim::bytes_of<T>(size)); }
    template <class U> void SetAddrWithOffset(const LocalTensor<U>& src, uint32_t offset) { *this = src[offset].template ReinterpretCast<T>(); }
    void SetUserTag(TTagType tag) { npusim::call("{}.set_user_tag({})", *this, tag); }
    TTagType GetUserTag() const { return npusim::call<TTagType>("{}.get_user_tag()", *this); }
};

template <class T> class GlobalTensor : public npusim::Shaped {
public:
    using PrimType = T;
    void SetGlobalBuffer(T* buffer) { Point(buffer, npusim::Text{"None"}); }
    void SetGlobalBuffer(T* buffer, uint64_t size) { Point(buffer, int64_t(size)); }
    GlobalTensor operator[](uint64_t offset) const {
        GlobalTensor tail = *this;
        tail.offset_ += offset;
        return tail;
    }
    template <class U> GlobalTensor<U> ReinterpretCast() const {
        GlobalTensor<U> other;
        other.SetGlobalBuffer((U*)GetPhyAddr());
        return other;
    }
    T GetValue(uint64_t index) const { return npusim::call<T>("{}.get_value({})", *this, int64_t(index)); }
    void SetValue(uint64_t index, T value) const { npusim::call("{}.set_value({}, {})", *this, int64_t(index), value); }
    npusim::Element<GlobalTensor, T> operator()(uint64_t index) const { return {*this, int64_t(index)}; }
    T* GetPhyAddr(uint64_t offset = 0) const { return (T*)(uintptr_t(start_) + npusim::bytes_of<T>(offset_ + offset)); }
    uint64_t GetSize() const { return npusim::call<uint64_t>("{}.get_size()", *this); }
    template <CacheRwMode rwMode = CacheRwMode::RW> void SetL2CacheHint(CacheMode mode) {
        mode_ = mode, rwMode_ = rwMode;
        if (handle_) Hint();
    }
    NPUSIM_INLINE void Put() const { npusim_word("O[u[#]]", handle_), npusim_word("[i[#]]", offset_); }

private:
    template <class Size> void Point(T* buffer, Size size) {
        start_ = buffer, offset_ = 0;
        handle_ = npusim::call<uint32_t>("b.keep({}.open(frame(), {}))", npusim::Address<T>{buffer}, size);
        if (mode_ != CacheMode::CACHE_MODE_NORMAL) Hint();
    }
    void Hint() {
        handle_ = npusim::call<uint32_t>("b.keep(O[{}][0])", handle_);
        npusim::call("O[{}].set_l2_cache_hint({}, {})", handle_, mode_, rwMode_);
    }
    CacheMode mode_ = CacheMode::CACHE_MODE_NORMAL;
    CacheRwMode rwMode_ = CacheRwMode::RW;
    T* start_ = nullptr;
    uint64_t offset_ = 0;
    uint32_t handle_ = 0;
};

}  // namespace AscendC

namespace npusim {

// The calls that queues and TBufs share. `Self::Python()` gives the object.
template <class Self> struct QueueCalls : Object {
    template <class T> using Local = AscendC::LocalTensor<T>;
    using Position = AscendC::TPosition;
    NPUSIM_INLINE const Object& It() const { return static_cast<const Self*>(this)->Python(); }

    template <class T> Local<T> AllocTensor() const { return Local<T>::From("{1}.alloc_tensor({0})", It()); }
    template <class T> void AllocTensor(Local<T>& tensor) const { tensor = AllocTensor<T>(); }
    template <class T> bool EnQue(const Local<T>& tensor) const { return call("{}.enque({})", It(), tensor), true; }
    template <Position src, Position dst, class T> bool EnQue(const Local<T>& tensor) const { return call("{}.enque({}, {}, {})", It(), tensor, src, dst), true; }
    template <class T> Local<T> DeQue() const { return Local<T>::From("{1}.deque({0})", It()); }
    template <class T> void DeQue(Local<T>& tensor) const { tensor = DeQue<T>(); }
    template <Position src, Position dst, class T> Local<T> DeQue() const { return Local<T>::From("{1}.deque({0}, {2}, {3})", It(), src, dst); }
    template <class T> void FreeTensor(const Local<T>& tensor) const { call("{}.free_tensor({})", It(), tensor); }
    void InitStartBufHandle(const void*, uint8_t, uint32_t) const { It(); }
    template <class Pool> void InitBufHandle(Pool* pool, uint32_t index, const void*, uint32_t address, uint32_t bytes) const {
        call("b.place_buffer({}, {}, {}, {}, {})", pool->Python(), It(), index, address, bytes);
    }
    void FreeAllEvent() const { call("{}.free_all_event()", It()); }
    bool VacantInQue() const { return call<bool>("{}.vacant_in_que()", It()); }
    bool HasTensorInQue() const { return call<bool>("{}.has_tensor_in_que()", It()); }
    bool HasIdleBuffer() const { return call<bool>("{}.has_idle_buffer()", It()); }
    int32_t GetTensorCountInQue() const { return call<int32_t>("{}.get_tensor_count_in_que()", It()); }
};

// The calls that a TPipe and a TBufPool share.
template <class Self> struct ArenaCalls : Object {
    NPUSIM_INLINE const Object& It() const { return static_cast<const Self*>(this)->Python(); }
    template <class Queue> bool InitBuffer(Queue& queue, int32_t count, uint32_t bytes) const { return call("{}.init_buffer({}, {}, {})", It(), queue.Python(), count, bytes), true; }
    template <class Buffer> bool InitBuffer(Buffer& buffer, uint32_t bytes) const { return call("{}.init_buffer({}, {})", It(), buffer.Python(), bytes), true; }
    template <class Pool> bool InitBufPool(Pool& pool, uint32_t bytes) const { return call("{}.init_buf_pool({}, {})", It(), pool.Python(), bytes), true; }
    template <class Pool, class Other> bool InitBufPool(Pool& pool, uint32_t bytes, Other& shared) const {
        return call("{}.init_buf_pool({}, {}, {})", It(), pool.Python(), bytes, shared.Python()), true;
    }
    void Reset() const { call("{}.reset()", It()); }
};

}  // namespace npusim

namespace AscendC {

template <TPosition src, TPosition dst, int32_t depth, auto mask = 0> struct TQueBind : npusim::QueueCalls<TQueBind<src, dst, depth, mask>> {
    NPUSIM_INLINE const npusim::Object& Python() const { return this->Made("b.keep(TQueBind({}, {}, {}))", src, dst, depth); }
};

template <TPosition pos, int32_t depth, auto mask = 0>
struct TQue : TQueBind<pos == TPosition::VECIN ? TPosition::GM : pos, pos == TPosition::VECOUT ? TPosition::GM : pos, depth, mask> {};

template <TPosition pos = TPosition::LCM> struct TBuf : npusim::QueueCalls<TBuf<pos>> {
    NPUSIM_INLINE const npusim::Object& Python() const { return this->Made("b.keep(TBuf({}))", pos); }
    template <class T> LocalTensor<T> Get() const { return LocalTensor<T>::From("{1}.get({0})", Python()); }
    template <class T> LocalTensor<T> Get(uint32_t count) const { return LocalTensor<T>::From("{1}.get({0}, {2})", Python(), count); }
    template <class T> LocalTensor<T> GetWithOffset(uint32_t count, uint32_t offset) const {
        return LocalTensor<T>::From("{1}.get_with_offset({2}, {3}, {0})", Python(), count, offset);
    }
};

template <TPosition pos, uint32_t bufIDSize = 4> struct TBufPool : npusim::ArenaCalls<TBufPool<pos, bufIDSize>> {
    NPUSIM_INLINE const npusim::Object& Python() const { return this->Made("b.keep(TBufPool({}, {}))", pos, bufIDSize); }
};

using TBufHandle = uint8_t*;

// The members of a kernel's own pool class, which lays its buffers out itself.
#define EXTERN_IMPL_BUFPOOL(Pool, position, count)                                                  \
public:                                                                                             \
    AscendC::TBufPool<position, count> pool_;                                                       \
    uint32_t buffers_ = 0;                                                                          \
    const npusim::Object& Python() const { return pool_.Python(); }                                 \
    void Init() { buffers_ = 0; }                                                                   \
    void Reset() { Init(), pool_.Reset(); }                                                         \
    AscendC::TBufHandle GetBufHandle(uint8_t) { return nullptr; }                                   \
    uint32_t GetCurAddr() { return npusim::call<uint32_t>("{}.top", Python()); }                    \
    void SetCurAddr(uint32_t address) { npusim::call("{}.top = {}", Python(), address); }           \
    uint32_t GetCurBufSize() { return buffers_; }                                                   \
    void SetCurBufSize(uint32_t buffers) { buffers_ = buffers; }

class TPipe;
inline TPipe* g_tPipePtr;

class TPipe : public npusim::ArenaCalls<TPipe> {
public:
    TPipe() {
        g_tPipePtr = this;
        if (npusim_is_served()) Python();
    }
    ~TPipe() {
        if (handle_ && !isDestroyed_) Destroy();
    }
    const npusim::Object& Python() const { return Made("b.keep(b.leave_pipe() or TPipe())"); }
    void Init() { g_tPipePtr = this, isDestroyed_ = false, npusim::call("{}.init()", Python()); }
    void Destroy() { isDestroyed_ = true, npusim::call("{}.destroy()", Python()); }
    TEventID FetchEventID(HardEvent event) { return npusim::call<TEventID>("{}.fetch_event_id({})", Python(), event); }
    template <HardEvent event> TEventID FetchEventID() { return FetchEventID(event); }
    template <HardEvent event> TEventID AllocEventID() { return npusim::call<TEventID>("{}.alloc_event_id({})", Python(), event); }
    template <HardEvent event> void ReleaseEventID(TEventID id) { npusim::call("{}.release_event_id({}, {})", Python(), id, event); }

private:
    bool isDestroyed_ = false;
};

template <Hardware hard = Hardware::UB> class LocalMemAllocator : npusim::Object {
    const npusim::Object& Python() const { return Made("b.keep(LocalMemAllocator({}))", hard); }

public:
    template <TPosition pos, class T> LocalTensor<T> Alloc(uint32_t count) { return LocalTensor<T>::From("{1}.alloc({2}, {0}, {3})", Python(), pos, count); }
    template <TPosition pos, class T, uint32_t count> LocalTensor<T> Alloc() { return Alloc<pos, T>(count); }
    template <class T> LocalTensor<T> Alloc(uint32_t count) { return Alloc<TPosition::VECCALC, T>(count); }
    template <class T, uint32_t count> LocalTensor<T> Alloc() { return Alloc<T>(count); }
    uint32_t GetCurAddr() const { return npusim::call<uint32_t>("{}.get_cur_addr()", Python()); }
};

template <class T, TPosition pos> bool PopStackBuffer(LocalTensor<T>& tensor) { return tensor = LocalTensor<T>::From("pop_stack_buffer({}, {})", pos), true; }

template <class T> class TensorDesc : npusim::Object {
    uint64_t* shape_ = nullptr;
    friend class ListTensorDesc;
    const npusim::Object& Python() const { return Made("b.keep(TensorDesc({}))", npusim::Type<T>{}); }

public:
    void SetShapeAddr(uint64_t* shape) { shape_ = shape; }
    uint64_t GetDim() const { return npusim::call<uint64_t>("{}.get_dim()", Python()); }
    uint64_t GetIndex() const { return npusim::call<uint64_t>("{}.get_index()", Python()); }
    uint64_t GetShape(uint32_t dim) const { return npusim::call<uint64_t>("{}.get_shape({})", Python(), dim); }
    T* GetDataPtr() const { return npusim::call<T*>("b.address({}.get_data_ptr())", Python()); }
    GlobalTensor<T> GetDataObj() const {
        GlobalTensor<T> tensor;
        return tensor.SetGlobalBuffer(GetDataPtr()), tensor;
    }
};

class ListTensorDesc : public npusim::Object {
public:
    ListTensorDesc() = default;
    void Put() const { Made("b.keep(b.tensor_list())").Put(); }
    ListTensorDesc(void* data, uint32_t length = ~0u, uint32_t shapeSize = ~0u) { Init(data, length, shapeSize); }
    void Init(void* data, uint32_t length = ~0u, uint32_t shapeSize = ~0u) {
        handle_ = 0;
        npusim::call("{}.init({}, {}, {})", *this, npusim::Address<uint8_t>{data}, length, shapeSize);
    }
    template <class T> T* GetDataPtr(uint32_t index) const { return npusim::call<T*>("b.address({}.get_data_ptr({}, uint8))", *this, index); }
    template <class T> void GetDesc(TensorDesc<T>& desc, uint32_t index) const {
        npusim::call("{}.get_desc({}, {})", *this, desc.Python(), index);
        for (uint32_t dim = 0; desc.shape_ && dim < desc.GetDim(); dim++) desc.shape_[dim] = desc.GetShape(dim);
    }
    uint32_t GetSize() const { return npusim::call<uint32_t>("{}.get_size()", *this); }
};

}  // namespace AscendC

inline AscendC::TPipe* GetTPipePtr() {
    if (!AscendC::g_tPipePtr) npusim::call("get_tpipe_ptr()");
    return AscendC::g_tPipePtr;
}
namespace AscendC { using ::GetTPipePtr; }
