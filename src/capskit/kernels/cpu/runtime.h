// What every kernel needs around its arithmetic: PyTorch's threads and a C boundary.
#pragma once

#include <atomic>
#include <memory>
#include <new>

#include "cpu/lanes.h"

#define CAPSKIT_EXPORT extern "C" __attribute__((visibility("default")))

namespace capskit {

using Chunk = void (*)(Index begin, Index end, void* context);

Index thread_count();
void run_chunks(Index count, Chunk chunk, void* context);

// Floats without values, aligned so that no vector of them straddles two lines of the cache.
class Buffer {
 public:
  explicit Buffer(Index count = 0) : vectors_(new Vector[ceil_div(count, kLanes)]) {}
  float* get() const { return reinterpret_cast<float*>(vectors_.get()); }
  float& operator[](Index at) const { return get()[at]; }

 private:
  std::unique_ptr<Vector[]> vectors_;
};

// Denormals slow arithmetic up to thirtyfold. The mode is per thread, and is not ours to keep.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();

 private:
  std::uint64_t saved_;
};

// Calls body(begin, end) on contiguous parts of [0, count), one per thread.
template <class Body>
void parallel_for(Index count, Body body) {
  struct Context {
    Body& body;
    std::atomic<bool> out_of_memory;
  } context{body, false};
  const Chunk chunk = [](Index begin, Index end, void* opaque) {
    auto& shared = *static_cast<Context*>(opaque);
    const FlushDenormals flush;
    try {
      shared.body(begin, end);
    } catch (const std::bad_alloc&) {
      shared.out_of_memory = true;
    }
  };
  run_chunks(count, chunk, &context);
  if (context.out_of_memory) throw std::bad_alloc();
}

// Waiting for a thread takes microseconds on a quiet machine, and milliseconds on a busy one. So
// work of fewer multiplications than this stays on the calling thread. Tests set it to zero.
CAPSKIT_EXPORT Index capskit_least_shared_work;

// As above, for `work` multiplications in all, or what takes as long.
template <class Body>
void parallel_for(Index count, Index work, Body body) {
  if (work >= capskit_least_shared_work) return parallel_for(count, body);
  const FlushDenormals flush;
  body(0, count);
}

// The status of an exported function: 0, or 1 if memory ran out. No exception crosses into C.
template <class Body>
int status_of(Body body) {
  try {
    body();
    return 0;
  } catch (const std::bad_alloc&) {
    return 1;
  }
}

// For the status of one exported function, within another.
inline void require(int status) {
  if (status) throw std::bad_alloc();
}

}  // namespace capskit
