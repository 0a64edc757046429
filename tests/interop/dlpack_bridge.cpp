// The C functions through which dlpack_peers.py passes arrays to Spool and back.

#include <cstdio>
#include <spool/dlpack.hpp>
#include <spool/spool.hpp>

namespace {

/// The array with its dims reversed: a view of it, or with `copy` a tensor of Spool's own.
template <class Managed, class Export>
Managed* reversed(Managed* array, bool copy, Export give) noexcept {
  try {
    const spool::Tensor tensor = spool::from_dlpack(array);
    spool::Dims dims;
    for (std::int64_t d = tensor.dim(); d-- > 0;) dims.push_back(d);
    return give(tensor.permute(dims), {.copy = copy}, spool::Location::current());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return nullptr;
  }
}

}  // namespace

extern "C" DLManagedTensor* reverse_dims(DLManagedTensor* array, bool copy) {
  return reversed(array, copy, spool::to_dlpack);
}

#ifdef DLPACK_MAJOR_VERSION
extern "C" DLManagedTensorVersioned* reverse_dims_versioned(DLManagedTensorVersioned* array,
                                                            bool copy) {
  return reversed(array, copy, spool::to_dlpack_versioned);
}
#endif
