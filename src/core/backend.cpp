// The entries that a backend may leave to its others.

#include "core/backend.hpp"

#include "core/storage.hpp"

namespace spool::detail {
namespace {

/// The matrix at `index` of a row-major [count, rows, columns].
Tensor matrix_at(const Tensor& t, std::int64_t index) {
  return view_of(t, {t.shape()[1], t.shape()[2]}, {t.shape()[2], 1},
                 index * t.shape()[1] * t.shape()[2]);
}

LstmStep step_at(const LstmHistory& history, std::int64_t time) {
  return {matrix_at(history.gates, time), matrix_at(history.cells, history.before(time)),
          matrix_at(history.cells, history.after(time))};
}

}  // namespace

void Backend::join(std::span<const Tensor> parts, std::int64_t dim, const Tensor& out) {
  std::int64_t start = 0;
  for (const Tensor& part : parts) {
    copy(part, narrowed(out, dim, start, part.shape()[dim]));
    start += part.shape()[dim];
  }
}

void Backend::resample_twice(const Resampling& map, const Resampling& inner_map,
                             const Tensor& input, const Lines& lines, const Tensor& out) {
  const Tensor between =
      detail::allocate({lines.outer, map.rows(), lines.inner}, out.dtype(), out.device());
  resample(map, input, lines, between);
  resample(inner_map, between,
           {lines.outer * map.rows(), inner_map.columns(), lines.inner / inner_map.columns()}, out);
}

void Backend::conv_gradients(const Convolution& conv, const Tensor& x, const Tensor& weight,
                             const Tensor& dy, const Tensor& dx, const Tensor& dweight) {
  conv_transpose(conv, dy, weight, {}, dx);
  conv_weight_gradient(conv, x, dy, dweight);
}

void Backend::lstm(const LstmHistory& history, const Tensor& of_input, const Tensor& weight) {
  for (std::int64_t turn = 0; turn < history.length(); ++turn) {
    const std::int64_t time = history.time(turn);
    const LstmStep step = step_at(history, time);
    matmul(matrix_at(history.hiddens, history.before(time)), weight, {}, step.gates);
    lstm_step(step, matrix_at(of_input, time), matrix_at(history.hiddens, history.after(time)));
  }
}

void Backend::lstm_gradient(const LstmHistory& history, const Tensor& weight,
                            const LstmGradients& gradients) {
  for (std::int64_t turn = history.length() - 1; turn >= 0; --turn) {
    const std::int64_t time = history.time(turn);
    const Tensor dgates = matrix_at(gradients.gates, time);
    lstm_step_gradient(step_at(history, time), matrix_at(gradients.outputs, time), gradients.hidden,
                       gradients.cell, dgates);
    matmul(dgates, weight, {}, gradients.hidden);
  }
}

}  // namespace spool::detail
