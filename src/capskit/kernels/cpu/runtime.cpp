#include "cpu/runtime.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace capskit {
namespace {

// From PyTorch's stable C shim. Borrowing its pool means that we link no OpenMP of our own.
using ParallelFor = std::int32_t (*)(Index, Index, Index, Chunk, void*);
using GetThreadCount = std::int32_t (*)(std::uint32_t*);
ParallelFor torch_parallel_for;
GetThreadCount torch_get_num_threads;

#if defined(__x86_64__)
constexpr std::uint64_t kFlushBits = 0x8040;  // flush to zero, and read denormals as zero
std::uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushBits = 1 << 24;
std::uint64_t float_mode() {
  std::uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t kFlushBits = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t) {}
#endif

}  // namespace

Index capskit_least_shared_work = 1 << 20;

FlushDenormals::FlushDenormals() : saved_(float_mode()) { set_float_mode(saved_ | kFlushBits); }
FlushDenormals::~FlushDenormals() { set_float_mode(saved_); }

Index thread_count() {
  std::uint32_t count = 1;
  torch_get_num_threads(&count);
  return count;
}

void run_chunks(Index count, Chunk chunk, void* context) {
  // Chunks throw nothing, so the pool itself can only fail for want of resources.
  if (torch_parallel_for(0, count, 1, chunk, context) != 0) throw std::bad_alloc();
}

CAPSKIT_EXPORT void capskit_borrow_threads(ParallelFor parallel_for, GetThreadCount get_count) {
  torch_parallel_for = parallel_for;
  torch_get_num_threads = get_count;
}

// The float lanes of the widest instruction set that this CPU and its operating system run.
CAPSKIT_EXPORT int capskit_cpu_lanes() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return __builtin_cpu_supports("avx512f") ? 16 : 8;
#endif
  return 4;
}

}  // namespace capskit
