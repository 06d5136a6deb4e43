// Linked into every build. C++ runs in fibers: Python resumes one, and it comes back with its next request.
// So Python's exceptions never cross C++ frames, and a fiber that crashes or hangs is simply never resumed.
// The user's code is compiled with the sanitizers' instrumentation, and their hooks are defined here.
#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

extern "C" char __ehdr_start[], _end[];

namespace {

constexpr size_t WORDS = 256, MOST_FRAMES = 48, STACK_BYTES = 64 << 20, STACK_GUARD = 1 << 20;
constexpr uintptr_t LOW_ADDRESSES = 1 << 20;
constexpr uint32_t BASIC_BLOCKS_PER_TICK = 1 << 20;
constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};

// A piece of the text that tells Python how to read a request. Each `#` in it stands for the piece's word.
struct Piece {
    const char* text;
    uint64_t word;
    bool has_word;
};

struct Fiber {
    void (*entry)(void*);
    void* argument;
    char* stack;
    bool is_kernel, has_started = false;
    jmp_buf place;
    std::vector<Piece> pieces;
    uint64_t results[16];
    // The bytes of global variables that this core has written: while it runs, what they held before.
    std::unordered_map<char*, char> globals;
};

__attribute__((tls_model("initial-exec"))) thread_local Fiber* current;
Fiber* owner_of_globals;
jmp_buf python;
int request, guards;
uint32_t basic_blocks;
struct sigaction earlier_actions[NSIG];
stack_t earlier_stack;

struct Tables {
    std::unordered_map<uint64_t, int> numbers;
    std::vector<std::string> descriptions;
    std::vector<char*> spare_stacks;
}* tables;

bool is_ours(const void* address) { return address >= __ehdr_start && address < _end; }

void swap_globals(Fiber* fiber) {
    if (fiber)
        for (auto& [address, other] : fiber->globals) std::swap(*address, other);
}

size_t walk_frames(void** frames) {
    size_t count = 0;
    auto frame = static_cast<void**>(__builtin_frame_address(0));
    auto top = reinterpret_cast<void**>(current->stack + STACK_BYTES) - 2;
    while (count < MOST_FRAMES) {
        frames[count++] = frame[1];
        auto outer = static_cast<void**>(frame[0]);
        if (outer <= frame || outer > top) break;
        frame = outer;
    }
    return count;
}

std::string describe(const char* format, size_t mark, void** frames, size_t depth) {
    std::string text;
    for (size_t n = 0; n < depth; n++)
        if (is_ours(frames[n])) text += std::to_string(static_cast<char*>(frames[n]) - __ehdr_start - 1) + " ";
    text = text + "\n" + format;
    for (size_t n = mark; n < current->pieces.size(); n++) text += current->pieces[n].text;
    return text;
}

void start() {
    current->entry(current->argument);
    request = 0;
    _longjmp(python, 1);
}

}  // namespace

extern "C" {

uint64_t npusim_words[WORDS];
// The start and the size of the addresses that stand for GM.
uintptr_t npusim_window[2];
// Calls from another thread or a static constructor, which nothing serves.
int npusim_stray_calls;

// A site is a request's text together with the whole call stack.
static void ask(const char* format, size_t mark, void** frames, size_t depth) {
    Fiber* fiber = current;
    uint64_t hash = 0, count = 0;
    auto mix = [&](const void* part) {
        hash = (hash ^ hash >> 29 ^ reinterpret_cast<uintptr_t>(part)) * 0x9E3779B97F4A7C15;
    };
    mix(format);  // As the seed, its difference from another format could cancel that of the first frames.
    for (size_t n = 0; n < depth; n++) mix(frames[n]);
    for (size_t n = mark; n < fiber->pieces.size(); n++) {
        mix(fiber->pieces[n].text);
        if (fiber->pieces[n].has_word && count < WORDS) npusim_words[count++] = fiber->pieces[n].word;
    }
    int& number = tables->numbers[hash];
    if (!number) {
        tables->descriptions.push_back(describe(format, mark, frames, depth));
        number = tables->descriptions.size();
    }
    request = number;
    fiber->pieces.resize(mark);
    if (!_setjmp(fiber->place)) _longjmp(python, 1);
}

size_t npusim_mark() { return current ? current->pieces.size() : 0; }

void npusim_text(const char* text) {
    if (current) current->pieces.push_back({text, 0, false});
}

void npusim_word(const char* text, uint64_t word) {
    if (current) current->pieces.push_back({text, word, true});
}

int npusim_is_served() { return current != nullptr; }

const uint64_t* npusim_send(const char* format, size_t mark) {
    static const uint64_t nothing[16] = {};
    if (!current) return npusim_stray_calls++, nothing;
    void* frames[MOST_FRAMES];
    ask(format, mark, frames, walk_frames(frames));
    return static_cast<uint64_t*>(memcpy(current->results, npusim_words, sizeof nothing));
}

// A request from a hook, which may come in the middle of another one.
static void interrupt(const char* format, std::initializer_list<uint64_t> words) {
    size_t mark = npusim_mark();
    for (uint64_t word : words) npusim_word("\nu[#]", word);
    void* frames[MOST_FRAMES];
    ask(format, mark, frames, walk_frames(frames));
}

const char* npusim_description(int number) { return tables->descriptions[number - 1].c_str(); }

Fiber* npusim_open(void (*entry)(void*), void* argument, int is_kernel) {
    if (!tables) tables = new Tables;
    if (tables->spare_stacks.empty()) {
        void* stack = mmap(nullptr, STACK_BYTES + STACK_GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (stack == MAP_FAILED) return nullptr;
        // Both ends are guarded: recursion runs into the lower one, and the overrun of a local array into the upper.
        mprotect(static_cast<char*>(stack) + STACK_GUARD, STACK_BYTES - STACK_GUARD, PROT_READ | PROT_WRITE);
        tables->spare_stacks.push_back(static_cast<char*>(stack));
    }
    auto fiber = new Fiber{entry, argument, tables->spare_stacks.back(), is_kernel != 0};
    tables->spare_stacks.pop_back();
    return fiber;
}

// Gives the number of the site of the next request, or 0 at the end.
int npusim_resume(Fiber* fiber) {
    if (fiber != owner_of_globals) {
        swap_globals(owner_of_globals);
        swap_globals(owner_of_globals = fiber);
    }
    current = fiber;
    if (_setjmp(python)) {
        current = nullptr;
        return request;
    }
    if (fiber->has_started) _longjmp(fiber->place, 1);
    fiber->has_started = true;
    static ucontext_t context;  // Only for the first entry: switching contexts costs a system call.
    getcontext(&context);
    context.uc_stack = {fiber->stack, 0, STACK_BYTES};
    makecontext(&context, start, 0);
    return setcontext(&context);
}

// `npusim_resume` as a built-in method of the fiber's address, which Python calls far faster than through ctypes.
// The struct is a PyMethodDef, and library.py fills in the two functions of Python's C API.
void* (*npusim_PyLong_AsVoidPtr)(void*);
void* (*npusim_PyLong_FromLong)(long);
struct Method {
    const char* name = "resume";
    void* (*method)(void*, void*) = [](void* fiber, void*) {
        return npusim_PyLong_FromLong(npusim_resume(static_cast<Fiber*>(npusim_PyLong_AsVoidPtr(fiber))));
    };
    int flags = 4;  // METH_NOARGS
    const char* doc = nullptr;
} npusim_resume_method;

void npusim_close(Fiber* fiber) {
    if (fiber == owner_of_globals) {
        swap_globals(fiber);
        owner_of_globals = nullptr;
    }
    tables->spare_stacks.push_back(fiber->stack);
    delete fiber;
}

void npusim_flush() { fflush(stdout); }

static void on_signal(int number, siginfo_t* info, void*) {
    if (!current) {
        sigaction(number, &earlier_actions[number], nullptr);
        raise(number);
        return;
    }
    // On a damaged stack, unwinding crashes too and comes back here. The frames up to there are good.
    static bool is_unwinding;
    static void* frames[MOST_FRAMES];
    if (!std::exchange(is_unwinding, true)) {
        memset(frames, 0, sizeof frames);
        backtrace(frames, MOST_FRAMES);
    }
    is_unwinding = false;
    size_t depth = std::find(frames, frames + MOST_FRAMES, nullptr) - frames, mark = npusim_mark();
    npusim_word("\nu[#]", number);
    npusim_word("\nu[#]", reinterpret_cast<uintptr_t>(info->si_addr));
    ask("b.crash({}, {})", mark, frames, depth);
}

void npusim_guard(int is_on) {
    if (is_on ? guards++ : --guards) return;
    static char memory[1 << 17];
    void* frame;
    backtrace(&frame, 1);  // Its first call loads a library, which a signal handler must not do.
    stack_t stack{memory, 0, sizeof memory};
    is_on ? sigaltstack(&stack, &earlier_stack) : sigaltstack(&earlier_stack, nullptr);
    struct sigaction action {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int number : SIGNALS)
        is_on ? sigaction(number, &action, &earlier_actions[number]) : sigaction(number, &earlier_actions[number], nullptr);
}

[[noreturn]] void __real_exit(int);
void __wrap_exit(int status) {
    if (current) interrupt("b.exit({})", {static_cast<uint8_t>(status)});
    __real_exit(status);
}

void __sanitizer_cov_trace_pc() {
    if (++basic_blocks % BASIC_BLOCKS_PER_TICK == 0 && current) interrupt("b.tick()", {});
}

static inline void on_access(const void* pointer, size_t size, bool is_write) {
    Fiber* fiber = current;
    auto address = reinterpret_cast<uintptr_t>(pointer);
    if (!fiber) return;
    if (address - npusim_window[0] < npusim_window[1]) {
        interrupt(is_write ? "b.store({}, {})" : "b.load({}, {})", {address, size});
    } else if (fiber->is_kernel && address < LOW_ADDRESSES) {
        interrupt("b.low_access({})", {address});
    } else if (fiber->is_kernel && is_write && is_ours(pointer)) {
        for (auto byte = reinterpret_cast<char*>(address); size--; byte++) fiber->globals.emplace(byte, *byte);
    }
}

#define ACCESS_HOOKS(size)                                                       \
    void __tsan_read##size(void* at) { on_access(at, size, false); }             \
    void __tsan_write##size(void* at) { on_access(at, size, true); }             \
    void __tsan_unaligned_read##size(void* at) { on_access(at, size, false); }   \
    void __tsan_unaligned_write##size(void* at) { on_access(at, size, true); }
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)
void __tsan_read_range(void* at, size_t size) { on_access(at, size, false); }
void __tsan_write_range(void* at, size_t size) { on_access(at, size, true); }

void* __tsan_memmove(void* to, const void* from, size_t size) {
    if (size) on_access(from, size, false), on_access(to, size, true);
    return memmove(to, from, size);
}
void* __tsan_memcpy(void* to, const void* from, size_t size) { return __tsan_memmove(to, from, size); }
void* __tsan_memset(void* to, int value, size_t size) {
    if (size) on_access(to, size, true);
    return memset(to, value, size);
}

void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __tsan_vptr_read(void*) {}
void __tsan_vptr_update(void*, void*) {}
void __tsan_atomic_thread_fence(int) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
void __tsan_atomic_signal_fence(int) {}

#define ATOMIC_UPDATE(bits, name, builtin) \
    uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* at, uint##bits##_t value, int) { return builtin(at, value, __ATOMIC_SEQ_CST); }
#define ATOMIC_SWAP(bits, name)                                                                                    \
    int __tsan_atomic##bits##_##name(uint##bits##_t* at, uint##bits##_t* expected, uint##bits##_t value, int, int) { \
        return __atomic_compare_exchange_n(at, expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);         \
    }
#define ATOMIC_HOOKS(bits)                                                                                             \
    uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t* at, int) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); } \
    ATOMIC_UPDATE(bits, store, __atomic_exchange_n) ATOMIC_UPDATE(bits, exchange, __atomic_exchange_n)                 \
    ATOMIC_UPDATE(bits, fetch_add, __atomic_fetch_add) ATOMIC_UPDATE(bits, fetch_sub, __atomic_fetch_sub)              \
    ATOMIC_UPDATE(bits, fetch_and, __atomic_fetch_and) ATOMIC_UPDATE(bits, fetch_or, __atomic_fetch_or)                \
    ATOMIC_SWAP(bits, compare_exchange_strong) ATOMIC_SWAP(bits, compare_exchange_weak)
ATOMIC_HOOKS(8) ATOMIC_HOOKS(16) ATOMIC_HOOKS(32) ATOMIC_HOOKS(64)

struct Type {
    uint16_t kind, info;  // A float's `info` is its width.
    char name[1];
    uint64_t integer_bits() const { return 1 << (info >> 1); }
    uint64_t widened(uint64_t value) const {
        int spare = info & 1 && integer_bits() < 64 ? 64 - integer_bits() : 0;
        return int64_t(value << spare) >> spare;
    }
};

// What the compiler passes to a hook for undefined behaviour. Only an index, a shift and a cast have the `other` type.
struct Operation {
    const char* file;
    uint32_t line, column;
    Type *type, *other;
};

void __ubsan_handle_out_of_bounds(Operation* data, uint64_t index) {
    if (current) interrupt("b.bad_index(string({}), {})", {uintptr_t(data->type->name), data->other->widened(index)});
}

void __stack_chk_fail() {
    if (current) interrupt("b.damaged_stack()", {});
    raise(SIGABRT);
}

void __ubsan_handle_shift_out_of_bounds(Operation* data, uint64_t, uint64_t count) {
    if (current && current->is_kernel) interrupt("b.bad_shift({}, {})", {data->type->integer_bits(), data->other->widened(count)});
}

void __ubsan_handle_float_cast_overflow(Operation* data, uint64_t value) {
    if (current && current->is_kernel && data->type->info <= 64)
        interrupt("b.bad_cast({}, {}, {}, {})", {data->type->info, value, data->other->integer_bits(), data->other->info & 1u});
}

static void on_overflow(Operation* data, char operation, uint64_t left, uint64_t right) {
    uint64_t bits = data->type->integer_bits();
    if (current && current->is_kernel && bits <= 64)
        interrupt("b.overflow({}, {}, {}, {})", {uint64_t(operation), bits, left, right});
}
void __ubsan_handle_add_overflow(Operation* data, uint64_t a, uint64_t b) { on_overflow(data, '+', a, b); }
void __ubsan_handle_sub_overflow(Operation* data, uint64_t a, uint64_t b) { on_overflow(data, '-', a, b); }
void __ubsan_handle_mul_overflow(Operation* data, uint64_t a, uint64_t b) { on_overflow(data, '*', a, b); }
void __ubsan_handle_negate_overflow(Operation* data, uint64_t a) { on_overflow(data, '-', 0, a); }
void __ubsan_handle_divrem_overflow(Operation*, uint64_t, uint64_t) { raise(SIGFPE); }
}
