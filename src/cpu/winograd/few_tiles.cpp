#include "cpu/winograd/few_tiles.hpp"

#include "core/derived.hpp"

namespace spool::cpu::winograd {
namespace {

/// The input channels of the filters that are in the transformed domain at once.
constexpr std::int64_t channels_per_chunk = 32;

/// The widest panel, up to `widest`, of which there are enough for each thread to have one, when
/// each has so many `chunks`.
template <class T>
std::int64_t width_for_threads(std::int64_t outs, std::int64_t chunks, std::int64_t widest) {
  while (widest > lanes<T> && chunks * ceil_div(outs, widest) < available_threads()) widest /= 2;
  return widest;
}

/// Unless they are `kept`, each chunk of the filters is transformed, used once and forgotten.
template <class T>
void convolve_few(const Problem<T>& p, Span tiles, const Filters<T>& filters,
                  const TransformedFilters<T>* kept, const T* bias) {
  const std::int64_t depth = std::min(channels_per_chunk, p.x.channels);
  const std::int64_t chunks = ceil_div(p.x.channels, depth);
  const auto inputs = [&](std::int64_t chunk) { return piece(chunk, depth, p.x.channels); };
  const PlaneBuffer<T> all_v(tiles.count, depth, chunks);
  parallel_for(chunks * tiles.count, grain_for(planes * depth),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t count = 0; begin < end; begin += count) {
                   const std::int64_t chunk = begin / tiles.count;
                   const std::int64_t row = begin % tiles.count;
                   count = std::min(tiles.count - row, end - begin);
                   p.transform_input({tiles.begin + row, count}, inputs(chunk),
                                     all_v.get(chunk).from_row(row));
                 }
               });
  // Threads that would go short of panels take bands of the tiles too.
  const std::int64_t bands =
      std::max<std::int64_t>(std::min(available_threads() / p.panels, tiles.count / 8), 1);
  parallel_for(
      p.panels * bands,
      grain_for(planes * tiles.count / bands * p.x.channels * p.width, products_per_thread),
      [&](std::int64_t begin, std::int64_t end) {
        const PlaneBuffer<T> passing(depth, p.width);
        const PlaneBuffer<T> m(tiles.count, p.width);
        PrefetchQueue prefetch;
        for (std::int64_t task = begin; task < end; ++task) {
          const std::int64_t panel = task / bands;
          const std::int64_t row = part_begin(tiles.count, bands, task % bands);
          const Span own = {tiles.begin + row,
                            part_begin(tiles.count, bands, (task % bands) + 1) - row};
          for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
            const bool is_last = chunk + 1 == chunks;
            const Planes<T> v = all_v.get(chunk).from_row(row);
            const Planes<T> u =
                kept != nullptr ? kept->sets.get((panel * chunks) + chunk) : passing.get();
            prefetch.clear();
            if (kept == nullptr) {
              p.note(Tiles<T>::transform_filters(filters, inputs(chunk), p.panel(panel), u));
              Tiles<T>::plan_filters(prefetch, filters, inputs((chunk + 1) % chunks),
                                     p.panel(panel + ((chunk + 1) / chunks)));
            }
            if (is_last) p.plan_output(prefetch, own, p.panel(panel));
            multiply<T>({.a = v,
                         .b = u,
                         .c = m.get(),
                         .rows = own.count,
                         .depth = inputs(chunk).count,
                         .width = p.panel(panel).count,
                         .accumulate = chunk > 0,
                         .streamed = kept != nullptr ? &u : &v},
                        prefetch);
          }
          Tiles<T>::restore_output(m.get(), p.tiling, own, p.panel(panel), bias, p.y);
        }
      });
}

/// The pixels that the filters' gradient will transform after the product of channels `in` and a
/// panel.
template <class T>
void plan_next_pixels(PrefetchQueue& prefetch, const Problem<T>& p, Span tiles, Span in,
                      std::int64_t panel) {
  const std::int64_t next = in.begin + in.count;
  const bool is_last = next == p.x.channels;
  const Span following = {tiles.begin + tiles.count, tiles.count};
  if (is_last) p.plan_output(prefetch, following, p.panel(panel));
  if (panel + 1 < p.panels) return;
  p.plan_input(prefetch, is_last ? following : tiles,
               piece(is_last ? 0 : next / channels_per_chunk, channels_per_chunk, p.x.channels));
}

/// Adds one block's part of the filters' gradient, or with `accumulate` false, sets it. A chunk of
/// the input stays in the cache while the panels of the output's gradient stream past it.
template <class T>
void add_block_gradient(const Problem<T>& p, Span tiles, const PlaneBuffer<T>& all_m,
                        bool accumulate, const Filters<T>& gradient) {
  parallel_for(p.panels, grain_for(planes * tiles.count * p.width),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t panel = begin; panel < end; ++panel)
                   p.note(Tiles<T>::transform_output_gradient(p.y, p.tiling, tiles, p.panel(panel),
                                                              all_m.get(panel)));
               });
  const std::int64_t rows = std::min(channels_per_chunk, p.x.channels);
  const std::int64_t chunks = ceil_div(p.x.channels, rows);
  const bool streams = p.filters() > cached_filters;
  parallel_for(
      chunks * p.panels, grain_for(planes * tiles.count * rows * p.width, products_per_thread),
      [&](std::int64_t begin, std::int64_t end) {
        const PlaneBuffer<T> v(tiles.count, rows);
        const PlaneBuffer<T> u(rows, p.width);
        PrefetchQueue prefetch;
        for (std::int64_t task = begin; task < end; ++task) {
          const Span in = piece(task / p.panels, rows, p.x.channels);
          const std::int64_t panel = task % p.panels;
          if (panel == 0 || task == begin) p.transform_input(tiles, in, v.get());
          const Planes<T> m = all_m.get(panel);
          prefetch.clear();
          if (streams) Tiles<T>::plan_filters(prefetch, gradient, in, p.panel(panel));
          plan_next_pixels(prefetch, p, tiles, in, panel);
          multiply<T>({.a = v.get(),
                       .b = m,
                       .c = u.get(),
                       .rows = in.count,
                       .depth = tiles.count,
                       .width = p.panel(panel).count,
                       .transposes_a = true,
                       .streamed = streams ? &m : nullptr},
                      prefetch);
          Tiles<T>::restore_filter_gradient(u.get(), in, p.panel(panel), accumulate, gradient);
        }
      });
}

}  // namespace

template <class T>
void convolve_by_chunks(const Problem<T>& whole, const Filters<T>& filters, const Tensor& weight,
                        const T* bias) {
  // Panels are narrower where threads would go short of them, and where their filters lie so far
  // apart that a wide one's would share a few sets of the cache.
  const bool is_narrow = whole.panels < 2 * available_threads() - 1 || filters.out_stride >= 1024;
  const Problem<T> p(
      whole.conv, whole.x, whole.y,
      width_for_threads<T>(whole.y.channels, 1, is_narrow ? 2 * lanes<T> : most_columns<T>));
  const std::int64_t count = p.tiling.count;
  const std::int64_t blocks = ceil_div(count, few_tiles);
  const std::int64_t depth = std::min(channels_per_chunk, p.x.channels);
  const auto kept = kept_form<TransformedFilters<T>>(weight, {depth, p.width}, p, filters, depth);
  for (std::int64_t block = 0; block < blocks; ++block)
    convolve_few(p, piece(block, ceil_div(count, blocks), count), filters, kept.get(), bias);
  whole.note(p.is_alarmed || (kept && kept->is_alarmed));
}

template <class T>
void gradient_by_chunks(const Problem<T>& whole, const Filters<T>& gradient) {
  const std::int64_t outs = whole.y.channels;
  const std::int64_t block = std::min(few_tiles, whole.tiling.count);
  // Each worker sums its blocks into a gradient of its own, unless the channels give threads more
  // to do.
  const std::int64_t threads = available_threads();
  const std::int64_t chunks = ceil_div(whole.x.channels, channels_per_chunk);
  const std::int64_t shares = std::min(threads, ceil_div(whole.tiling.count, block));
  const bool by_channels =
      chunks >= 5 * threads || std::min(threads, chunks * ceil_div(outs, lanes<T>)) > shares;
  const Problem<T> p(
      whole.conv, whole.x, whole.y,
      by_channels ? width_for_threads<T>(outs, chunks, most_columns<T>) : most_columns<T>);
  sum_shares(p.tiling.count, by_channels ? 1 : shares, 9 * p.filters(), gradient,
             [&](Span share, const Filters<T>& own) {
               const PlaneBuffer<T> m(block, p.width, p.panels);
               for (std::int64_t done = 0; done < share.count; done += block)
                 add_block_gradient(p, {share.begin + done, std::min(block, share.count - done)}, m,
                                    done > 0, own);
             });
  whole.note(p.is_alarmed);
}

template void convolve_by_chunks(const Problem<float>&, const Filters<float>&, const Tensor&,
                                 const float*);
template void convolve_by_chunks(const Problem<double>&, const Filters<double>&, const Tensor&,
                                 const double*);
template void gradient_by_chunks(const Problem<float>&, const Filters<float>&);
template void gradient_by_chunks(const Problem<double>&, const Filters<double>&);

}  // namespace spool::cpu::winograd
