#include "core/deferred_cat.hpp"

#include "core/backend.hpp"
#include "core/deferred.hpp"

namespace spool::detail {
namespace {

struct DeferredCat final : Deferred {
  void write(const Tensor& out) const override {
    for (std::int64_t start = 0; const Tensor& part : parts) {
      launch(kernel::Copy{part, narrowed(out, 1, start, part.shape()[1])});
      start += part.shape()[1];
    }
  }

  std::vector<Tensor> parts;
};

}  // namespace

void defer_cat(const Tensor& out, std::vector<Tensor> parts) {
  auto recipe = std::make_unique<DeferredCat>();
  recipe->parts = std::move(parts);
  // A tape keeps it for the convolution's gradient, which reads the parts too.
  defer(out, std::move(recipe), Storage::present_run != 0);
}

std::vector<Tensor> parts_of(const Tensor& t) {
  return part_of_recipe(t, &DeferredCat::parts).value_or(std::vector<Tensor>());
}

}  // namespace spool::detail
