#include "dropout.h"

namespace gcn::cpu {

template <Isa kIsa>
void dropout_kernel(const DropoutArgs& args, int64_t first, int64_t last) {
  dropout_blocks<kTraits<kIsa>.bytes>(args, first, last);
}
template void dropout_kernel<Isa::GCN_ISA>(const DropoutArgs&, int64_t, int64_t);

}  // namespace gcn::cpu
