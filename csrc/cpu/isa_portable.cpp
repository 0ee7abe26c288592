#include "kernels.h"

namespace gcn::cpu {

const Kernels kPortable = make_kernels<16, 12>("portable");

}  // namespace gcn::cpu
