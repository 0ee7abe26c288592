#pragma once

#include <unistd.h>

#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace gcn::cpu {

struct AlignedRelease {
  static constexpr std::align_val_t kLine{64};
  void operator()(void* data) const { ::operator delete(data, kLine); }
};

template <class T>
using Array = std::unique_ptr<T[], AlignedRelease>;

// Vectors that straddle cache lines would take two loads each.
template <class T>
Array<T> aligned_array(int64_t count) {
  return Array<T>(static_cast<T*>(::operator new(count * sizeof(T), AlignedRelease::kLine)));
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

// Gives the whole huge pages of part of a new buffer back to the system, and returns the range that
// now reads as zeros. Those pages cost neither time nor memory until they are written.
inline std::pair<char*, char*> release_pages(char* begin, [[maybe_unused]] char* end,
                                             [[maybe_unused]] int64_t buffer_bytes) {
#ifdef __linux__
  // A smaller buffer is likely to be memory that malloc keeps, and would have to fetch again.
  constexpr int64_t kPage = 2 << 20, kLeastBytes = 32 << 20;
  const int64_t skipped = -reinterpret_cast<uintptr_t>(begin) % kPage;
  const int64_t bytes = (end - begin - skipped) / kPage * kPage;
  if (buffer_bytes >= kLeastBytes && bytes > 0) {
    // Only private memory without a file reads as zeros afterwards, which a mark shows.
    volatile char* const first = begin + skipped;
    *first = 1;
    if (madvise(begin + skipped, bytes, MADV_DONTNEED) == 0 && *first == 0) {
      return {begin + skipped, begin + skipped + bytes};
    }
  }
#endif
  return {begin, begin};
}

}  // namespace gcn::cpu
