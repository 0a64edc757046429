#include "data/batching.hpp"

#include "autograd/autocast.hpp"
#include "autograd/recorder.hpp"
#include "core/fail.hpp"
#include "core/storage.hpp"
#include "cpu/runtime/parallel.hpp"
#include "ops/creation/generator.hpp"
#include "spool/ops/rearrange.hpp"

namespace spool::detail {
namespace {

template <class... Kinds>
void rethrow_in_kind(const Error& error, const std::string& text) {
  const auto attempt = [&]<class Kind>(const Kind* match) {
    if (match != nullptr) std::throw_with_nested(Kind(text, current_op(), error.where()));
  };
  (attempt(dynamic_cast<const Kinds*>(&error)), ...);
}

/// Throws the exception that is being handled again, with `culprit` in front.
[[noreturn]] void blame(const std::string& culprit) {
  std::string reason = "it threw something that is not a std::exception";
  try {
    throw;
  } catch (const Error& error) {
    const std::string text = fmt::format("DataLoader: {}: {}", culprit, error.what());
    rethrow_in_kind<DeviceError, ShapeError, DTypeError, ValueError, TapeError, FileError,
                    MemoryError>(error, text);
    std::throw_with_nested(Error(text, current_op(), error.where()));
  } catch (const std::exception& error) {
    reason = error.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
  std::throw_with_nested(ValueError(error_text(fmt::format("{}: {}", culprit, reason), {}),
                                    current_op(), Call::innermost().where));
}

Tensors fetch_sample(const Fetch& fetch, std::int64_t index, std::uint64_t epoch_seed) {
  const DefaultGenerator own(derived_seed(epoch_seed, index));
  Tensors fields;
  try {
    fields = fetch(static_cast<std::size_t>(index));
  } catch (...) {
    blame(fmt::format("sample {}", index));
  }
  if (fields.empty()) fail<ValueError>(fmt::format("sample {} is empty", index));
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (!fields[i].defined())
      fail<ValueError>(fmt::format("field {} of sample {} is undefined", i, index));
    // The source may refill that memory for its next sample.
    if (is_borrowed(fields[i])) fields[i] = copy_of(fields[i]);
  }
  return fields;
}

void require_stackable(const Tensors& parts, std::size_t field,
                       std::span<const std::int64_t> indices) {
  const Tensor& first = parts.front();
  for (std::size_t i = 1; i < parts.size(); ++i) {
    const auto refuse = [&]<class Kind>(std::type_identity<Kind>, const char* what,
                                        const char* fix) {
      fail<Kind>(fmt::format("samples {} and {} differ in the {} of field {}", indices[0],
                             indices[i], what, field),
                 {{{fmt::format("sample {}", indices[0]), first},
                   {fmt::format("sample {}", indices[i]), parts[i]}},
                  fix});
    };
    if (parts[i].device() != first.device())
      refuse(std::type_identity<DeviceError>(), "device",
             "make samples on the host, and give the loader a device");
    if (parts[i].dtype() != first.dtype())
      refuse(std::type_identity<DTypeError>(), "dtype", "convert them to one dtype in the source");
    if (parts[i].shape() != first.shape())
      refuse(std::type_identity<ShapeError>(), "shape",
             "crop, pad or resize them in the source, or give a collate_fn");
  }
}

}  // namespace

std::uint64_t derived_seed(std::uint64_t seed, std::int64_t number) {
  // SplitMix64's output for the position `number` of the stream `seed`.
  std::uint64_t z = seed + ((static_cast<std::uint64_t>(number) + 1) * 0x9E3779B97F4A7C15U);
  z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9U;
  z = (z ^ (z >> 27U)) * 0x94D049BB133111EBU;
  return z ^ (z >> 31U);
}

Tensors make_batch(const Fetch& fetch, std::span<const std::int64_t> indices,
                   std::uint64_t epoch_seed, const data::DataLoaderOptions& options,
                   Location where) {
  const Call call({.op = "DataLoader", .where = where});
  const WithoutTapes as_on_a_worker;
  const AutocastScope uncast;
  const cpu::OneThread alone;

  std::vector<Tensors> by_field;
  for (const std::int64_t index : indices) {
    Tensors fields = fetch_sample(fetch, index, epoch_seed);
    if (by_field.empty()) by_field.resize(fields.size());
    if (fields.size() != by_field.size()) {
      fail<ShapeError>(fmt::format("sample {} has {} fields but sample {} has {}", indices[0],
                                   by_field.size(), index, fields.size()));
    }
    for (std::size_t i = 0; i < fields.size(); ++i) by_field[i].push_back(std::move(fields[i]));
  }

  const DefaultGenerator for_collating(derived_seed(derived_seed(epoch_seed, indices[0]), 0));
  Tensors batch;
  for (const Tensors& parts : by_field) {
    if (!options.collate_fn) require_stackable(parts, batch.size(), indices);
    Tensor joined;
    try {
      joined = options.collate_fn ? options.collate_fn(parts) : stack(parts);
    } catch (...) {
      blame(fmt::format("the batch that starts with sample {}", indices[0]));
    }
    if (!joined.defined()) fail<ValueError>("collate_fn returned an undefined tensor");
    batch.push_back(joined.to(options.device.value_or(joined.device())));
  }
  return batch;
}

void require_same_length(const Tensors& tensors, Location where) {
  const Call call("TensorDataset", where);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& t = tensors[i];
    if (!t.defined()) fail<ValueError>(fmt::format("tensor {} is undefined", i));
    if (t.dim() == 0) fail<ShapeError>(fmt::format("tensor {} has rank 0, so it has no rows", i));
    if (t.size(0) != tensors[0].size(0)) {
      fail<ShapeError>(fmt::format("tensor 0 has {} rows but tensor {} has {}", tensors[0].size(0),
                                   i, t.size(0)),
                       {{{"tensor 0", tensors[0]}, {fmt::format("tensor {}", i), t}}});
    }
  }
}

}  // namespace spool::detail
