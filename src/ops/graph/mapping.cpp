#include "ops/graph/mapping.hpp"

#include <algorithm>

#include "autograd/numerics.hpp"
#include "autograd/pullback.hpp"
#include "ops/graph/tracer.hpp"
#include "spool/ops/rearrange.hpp"
#include "spool/ops/reduction.hpp"

namespace spool::detail {
namespace {

/// The inputs, with `change` applied to those that are mapped.
template <class Change>
Tensors changed(const Samples& samples, const Change& change) {
  Tensors inputs = samples.inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (samples.is_mapped[i]) inputs[i] = change(inputs[i]);
  }
  return inputs;
}

/// The graph of `f` for one sample, whose inputs are the mapped ones; or none, if it has none.
std::optional<Graph> graph_of(const ListToList& f, const Samples& samples) {
  Tracer tracer(Tracing::Purpose::vmap);
  const auto example = [&](const Tensor& t) {
    const TracingPause pause;
    return tracer.input(view_of(t, without(t.shape(), 0), without(t.strides(), 0)));
  };
  try {
    return tracer.finish(f(changed(samples, example)));
  } catch (...) {
    if (!tracer.obstacle || (tracer.has_assigned && !samples.may_assign)) throw;
    return std::nullopt;
  }
}

std::int64_t samples_at_once(const Graph& graph, const Samples& samples) {
  if (!samples.chunk_bytes) return samples.chunk_size.value_or(samples.size);
  double bytes = 1;
  for (const Node& node : graph.nodes) {
    if (node.is_mapped)
      bytes += static_cast<double>(checked_numel(node.shape) * element_size(node.dtype));
  }
  return 1 + static_cast<std::int64_t>(static_cast<double>(*samples.chunk_bytes) / bytes);
}

/// For each output, `join` of what `part(start)` gives from every `step`th sample.
template <class Part, class Join>
Tensors joined(std::int64_t size, std::int64_t step, const Part& part, const Join& join) {
  std::vector<Tensors> columns;
  for (std::int64_t start = 0; start < size; start += step) {
    Tensors outputs = part(start);
    if (start == 0) columns.resize(outputs.size());
    if (outputs.size() != columns.size()) {
      fail<ValueError>(fmt::format("the function returned {} tensors for sample 0 but {} for {}",
                                   columns.size(), outputs.size(), start));
    }
    for (std::size_t k = 0; k < outputs.size(); ++k) columns[k].push_back(std::move(outputs[k]));
  }
  Tensors results;
  results.reserve(columns.size());
  for (Tensors& column : columns) {
    results.push_back(std::ranges::any_of(column, &Tensor::defined) ? join(column) : Tensor());
    column.clear();
  }
  return results;
}

Tensor stacked_results(const Tensors& results) {
  for (std::size_t i = 1; i < results.size(); ++i) {
    if (!results[0].defined() || !results[i].defined() || results[i].shape() == results[0].shape())
      continue;
    fail<ShapeError>(fmt::format("the function returned {} for sample 0 but {} for sample {}",
                                 results[0].shape(), results[i].shape(), i),
                     {.fix = "keep one shape: mask with where, or pad"});
  }
  return stack(results);
}

Tensors looped(const ListToList& f, const Samples& samples) {
  struct Loop : Pinned {
    explicit Loop(bool forbids) { Tracing::is_in_a_loop = outer || forbids; }
    ~Loop() { Tracing::is_in_a_loop = outer; }
    bool outer = Tracing::is_in_a_loop;
  } const loop(!samples.may_assign);
  const auto one = [&](std::int64_t i) {
    return f(changed(samples, [i](const Tensor& t) { return t.select(0, i); }));
  };
  return joined(samples.size, 1, one, stacked_results);
}

Tensors run_in_chunks(const Graph& graph, const Samples& samples) {
  const std::int64_t step = std::min(samples_at_once(graph, samples), samples.size);
  const auto chunk = [&](std::int64_t start) {
    const std::int64_t count = std::min(step, samples.size - start);
    Tensors inputs;
    for (std::size_t i = 0; i < samples.inputs.size(); ++i) {
      const Tensor& t = samples.inputs[i];
      if (samples.is_mapped[i])
        inputs.push_back(count == samples.size ? t : t.slice(0, start, start + count));
    }
    return graph.run(inputs, Chunk{start, count});
  };
  if (step == samples.size) return chunk(0);
  return joined(samples.size, step, chunk, [](const Tensors& parts) { return cat(parts); });
}

/// With no samples, a sample of zeros shows the shapes. It is their sum, so a tape still follows
/// it.
Tensors map_none(const ListToList& f, Samples samples) {
  samples.inputs =
      changed(samples, [](const Tensor& t) { return sum(t, 0, {.keepdim = true}).to(t.dtype()); });
  samples.size = 1;
  const NumericsPause unchecked;
  const std::optional<Graph> graph = graph_of(f, samples);
  if (!graph) {
    fail<ValueError>(
        "there are no samples, and one of zeros does not show what the function would return",
        {.fix = "skip an empty batch"});
  }
  Tensors outputs = run_in_chunks(*graph, samples);
  for (Tensor& t : outputs) t = t.defined() ? t.slice(0, 0, 0) : t;
  return outputs;
}

}  // namespace

Tensors map_samples(const ListToList& f, const Samples& samples) {
  if (samples.size == 0) return map_none(f, samples);
  const std::optional<Graph> graph = graph_of(f, samples);
  return graph ? run_in_chunks(*graph, samples) : looped(f, samples);
}

Tensors map_rows(const ListToList& f, const Tensor& rows) {
  const Samples samples = {.inputs = {rows},
                           .is_mapped = {true},
                           .size = rows.size(0),
                           .chunk_bytes = std::int64_t{64} << 20,
                           .may_assign = true};
  constexpr std::int64_t fewest_to_trace = 4;  // The trace costs about two rows.
  return samples.size < fewest_to_trace ? looped(f, samples) : map_samples(f, samples);
}

Tensor moved_dim(const Tensor& t, std::int64_t from, std::int64_t to) {
  if (from == to) return t;
  return t.permute(with_inserted(without(row_major(t.shape().size()), from), to, from));
}

}  // namespace spool::detail
