#include "kernels.h"

namespace gcn::cpu {

const Kernels kPortable = make_kernels<16, 16>("portable");

}  // namespace gcn::cpu
