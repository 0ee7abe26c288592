#pragma once

#include <unistd.h>

#include <cstdint>
#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace gcn::cpu {

// Vectors that straddle cache lines would take two loads each.
template <class T>
auto aligned_array(int64_t count) {
  constexpr std::align_val_t kLine{64};
  const auto release = [=](T* data) { ::operator delete(data, kLine); };
  return std::unique_ptr<T[], decltype(release)>(
      static_cast<T*>(::operator new(count * sizeof(T), kLine)), release);
}

// Of one core, or a common size if the system does not say.
inline int64_t l2_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (bytes > 0) return bytes;
#endif
  return 1 << 20;
}

// Asks for huge pages under a buffer that is about to be filled. Faulting in a large fresh output
// 4 KiB at a time costs more than computing it. This is only advice, so failure is ignored.
inline void prefer_huge_pages([[maybe_unused]] void* buffer, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = uintptr_t{2} << 20;
  if (bytes < static_cast<int64_t>(2 * kPage)) return;
  const auto address = reinterpret_cast<uintptr_t>(buffer);
  const uintptr_t begin = (address + kPage - 1) / kPage * kPage;
  const uintptr_t end = (address + bytes) / kPage * kPage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace gcn::cpu
