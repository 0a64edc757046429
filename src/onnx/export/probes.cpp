#include "onnx/export/probes.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace spool::detail {
namespace {

/// Whether two nodes differ in nothing but sizes, numbers and values.
bool are_alike(const OutlineNode& a, const OutlineNode& b) {
  const auto same_input = [](const NodeInput& x, const NodeInput& y) {
    return x.node == y.node && x.number.has_value() == y.number.has_value();
  };
  const auto same_attribute = [](const Attribute& x, const Attribute& y) {
    return std::string_view(x.name) == y.name && x.word == y.word &&
           x.numbers.size() == y.numbers.size();
  };
  return a.kind == b.kind && a.dtype == b.dtype && a.shape.size() == b.shape.size() &&
         a.first == b.first && a.parameter.is(b.parameter) &&
         std::ranges::equal(a.inputs, b.inputs, same_input) &&
         std::ranges::equal(a.attributes, b.attributes, same_attribute);
}

/// What an outline holds is the constants that the function made, or captured.
double elements_held(const Outline& outline) {
  double count = 0;
  for (const OutlineNode& node : outline.nodes)
    count += node.value.defined() ? static_cast<double>(node.value.numel()) : 0;
  return count;
}

}  // namespace

bool is_steady(const Series& series) {
  return std::ranges::count(series, series.front()) == std::ssize(series);
}

void refuse_export(const OutlineNode& node, std::string_view problem, std::string fix) {
  Origin origin = Call::innermost();
  if (node.where.known()) origin.where = node.where;
  const Call call(origin);
  const std::string place = node.module.empty() ? "" : " in " + node.module;
  fail<ValueError>(fmt::format("{}{} {}", node.op != nullptr ? node.op : node.kind, place, problem),
                   {.fix = std::move(fix)});
}

Probes::Probes(const ListToList& f, const Tensors& examples,
               const std::vector<onnx::DynamicDim>& dynamic)
    : f_(f), examples_(examples) {
  for (const onnx::DynamicDim& each : dynamic) declare(each);
  Integers own;
  for (const Symbol& symbol : symbols_) own.push_back(symbol.accepted.front());
  outlines_.push_back(outline_at(own));
  if (example().refusal) std::rethrow_exception(example().refusal);
  sizes_.push_back(own);

  // Every size up to here is tried. A large graph has fewer, which bounds time and memory.
  const std::size_t work = (1 + example().nodes.size()) * std::max<std::size_t>(symbols_.size(), 1);
  const std::int64_t dense =
      std::clamp<std::int64_t>(static_cast<std::int64_t>(100'000 / work), 17, 130);
  for (std::size_t s = 0; s < symbols_.size(); ++s) {
    const std::int64_t n = own[s];
    Integers sizes = {n + 1,       n + 2, n + 3, n - 1,  n / 2, 2 * n,
                      (2 * n) + 1, 3 * n, 4 * n, n + 32, n + 64};
    for (std::int64_t size = 1; size <= dense; ++size) sizes.push_back(size);
    sizes.insert(sizes.end(), {31, 32, 33, 48, 63, 64, 65, 96, 100, 127, 128, 129, 224, 256, 257});
    vary(s, sizes);
    require_open(symbols_[s]);
  }
  vary_together();
}

void Probes::declare(const onnx::DynamicDim& dynamic) {
  if (dynamic.name.empty()) fail<ValueError>("a dynamic dim has no name");
  if (dynamic.input && *dynamic.input >= examples_.size())
    fail<ValueError>(fmt::format("dynamic dim \"{}\" is of input {}, but there are {} examples",
                                 dynamic.name, *dynamic.input, examples_.size()));
  bool is_found = false;
  for (std::size_t i = 0; i < examples_.size(); ++i) {
    const std::int64_t rank = examples_[i].dim();
    if (dynamic.input.value_or(i) != i || dynamic.dim < -rank || dynamic.dim >= rank) continue;
    is_found = true;
    const std::pair place(i, (dynamic.dim + rank) % rank);
    const std::int64_t size = examples_[i].size(dynamic.dim);
    for (const Symbol& other : symbols_) {
      if (std::ranges::count(other.places, place) > 0)
        fail<ValueError>(
            fmt::format("dim {} of input {} is marked dynamic twice", place.second, i));
    }
    auto symbol = std::ranges::find(symbols_, dynamic.name, &Symbol::name);
    if (symbol == symbols_.end()) symbol = symbols_.insert(symbol, {dynamic.name, {}, {size}});
    symbol->places.push_back(place);
    if (size == 0)
      fail<ShapeError>(fmt::format("dynamic dim \"{}\" is empty in example {}", dynamic.name, i));
    if (size != symbol->accepted.front()) {
      fail<ShapeError>(
          fmt::format("dynamic dim \"{}\" is {} in example {}, but {} in example {}", dynamic.name,
                      symbol->accepted.front(), symbol->places.front().first, size, i),
          {.fix = "say which input has it, as in {.dynamic = {{\"batch\", 0, 0}}}"});
    }
  }
  // Inputs that are all of rank 0 have no batch, and that is no mistake.
  if (!is_found && (dynamic.input || dynamic.dim != 0))
    fail<ShapeError>(
        fmt::format("no example has the dim {} of dynamic dim \"{}\"", dynamic.dim, dynamic.name));
}

Outline Probes::outline_at(const Integers& sizes) const {
  std::vector<Shape> shapes;
  for (const Tensor& example : examples_) shapes.push_back(example.shape());
  for (std::size_t s = 0; s < symbols_.size(); ++s) {
    for (const auto& [input, dim] : symbols_[s].places) shapes[input][dim] = sizes[s];
  }
  return outline_of(f_, examples_, shapes);
}

std::exception_ptr Probes::add(const Integers& sizes) {
  Outline outline = outline_at(sizes);
  if (outline.refusal) return outline.refusal;
  const std::vector<OutlineNode>& usual = example().nodes;
  const auto [ours, theirs] = std::ranges::mismatch(usual, outline.nodes, are_alike);
  if (ours != usual.end() || theirs != outline.nodes.end() ||
      outline.outputs != example().outputs) {
    const bool is_theirs = theirs != outline.nodes.end() &&
                           (ours == usual.end() || outline.nodes.size() > usual.size());
    refuse_export(
        is_theirs ? *theirs : (ours != usual.end() ? *ours : usual.back()),
        fmt::format("is where the function takes another path for {} than for {}", describe(sizes),
                    describe(sizes_.front())),
        "no loop or branch may depend on a dynamic size; or leave that dim out of {.dynamic}");
  }
  outlines_.push_back(std::move(outline));
  sizes_.push_back(sizes);
  return nullptr;
}

void Probes::vary(std::size_t symbol, Integers sizes) {
  constexpr double most_elements_added = 1 << 22;
  Symbol& varied = symbols_[symbol];
  Integers all = sizes_.front();
  std::ranges::sort(sizes);
  for (const std::int64_t size : sizes) {
    if (size < 1 || size > varied.largest_affordable ||
        std::ranges::count(varied.accepted, size) > 0)
      continue;
    all[symbol] = size;
    const std::exception_ptr refusal = add(all);
    if (!refusal) varied.accepted.push_back(size);
    if (!refusal &&
        elements_held(outlines_.back()) > elements_held(example()) + most_elements_added)
      varied.largest_affordable =
          std::min(varied.largest_affordable, std::max(size, 2 * varied.accepted.front()));
    if (!varied.first_refusal) varied.first_refusal = refusal;
  }
}

void Probes::vary_together() {
  std::vector<Integers> choices;
  for (const Symbol& symbol : symbols_) {
    Integers smallest = symbol.accepted;
    std::ranges::sort(smallest);
    smallest.resize(std::min<std::size_t>(smallest.size(), 17));
    choices.push_back(smallest);
  }
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same sizes every time.
  for (int count = 0; symbols_.size() > 1 && count < 24; ++count) {
    Integers sizes;
    for (const Integers& each : choices) sizes.push_back(each[random() % each.size()]);
    add(sizes);
  }
}

void Probes::add_large() {
  for (std::size_t s = 0; s < symbols_.size(); ++s) {
    const std::int64_t n = sizes_.front()[s];
    vary(s, {500, 512, 1000, 1024, 1025, 2048, 4096, 10'007, 1 << 15, 1 << 16, 1 << 18, 1'000'003,
             1 << 22, 16 * n});
  }
  for (std::size_t a = 0; a < symbols_.size(); ++a) {
    for (std::size_t b = 0; symbols_.size() > 2 && b < a; ++b) grow_together({b, a});
  }
  if (symbols_.size() < 2) return;
  std::vector<std::size_t> every(symbols_.size());
  std::iota(every.begin(), every.end(), 0);
  const Integers most = grow_together(every);
  // Sizes of unlike magnitudes.
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same sizes every time.
  for (int count = 0; count < 24; ++count) {
    Integers sizes;
    for (std::size_t s = 0; s < symbols_.size(); ++s) {
      const double share = static_cast<double>(random() % 1000) / 1000;
      sizes.push_back(accepted_from(s, std::pow(static_cast<double>(most[s]), share)));
    }
    add(sizes);
  }
}

std::int64_t Probes::accepted_from(std::size_t symbol, double least) const {
  std::int64_t found = std::ranges::max(symbols_[symbol].accepted);
  for (const std::int64_t size : symbols_[symbol].accepted)
    found = static_cast<double>(size) >= least ? std::min(found, size) : found;
  return found;
}

Integers Probes::grow_together(const std::vector<std::size_t>& symbols) {
  constexpr double most_elements_added = 1 << 20;
  constexpr double most_counted = 0x1p42;  // A series holds products of sizes in doubles.
  Integers sizes = sizes_.front();
  for (const double level : {32, 64, 128, 256, 500, 1000, 2048, 4096, 10'000, 1 << 15, 1 << 16}) {
    Integers next = sizes;
    for (const std::size_t s : symbols) next[s] = accepted_from(s, level);
    if (std::accumulate(next.begin(), next.end(), 1.0, std::multiplies()) > most_counted) break;
    sizes = next;
    if (!add(sizes) &&
        elements_held(outlines_.back()) > elements_held(example()) + most_elements_added)
      break;
  }
  return sizes;
}

/// A size that the function refuses needs no place in the file. But if it refuses nearly all, then
/// the example's is built into it.
void Probes::require_open(const Symbol& symbol) {
  if (symbol.accepted.size() >= 3) return;
  const auto refuse = [&](std::string_view text, Location where) {
    Origin origin = Call::innermost();
    if (where.known()) origin.where = where;
    const Call call(origin);
    fail<ShapeError>(
        fmt::format("\"{}\" is dynamic, but the function needs it to be {}. At another size, {}",
                    symbol.name, symbol.accepted.front(), text.substr(0, text.find('\n'))),
        {.fix = "take the size from the input, with size() or -1; or leave that dim out of "
                "{.dynamic}"});
  };
  try {
    std::rethrow_exception(symbol.first_refusal);
  } catch (const Error& error) {
    refuse(error.what(), error.where());
  } catch (const std::exception& error) {
    refuse(error.what(), Location::unknown());
  }
}

Series Probes::series(NodeId id, const std::function<double(const OutlineNode&)>& of) const {
  Series all;
  all.reserve(outlines_.size());
  for (const Outline& outline : outlines_) all.push_back(of(outline.nodes[id]));
  return all;
}

Series Probes::size(NodeId id, std::int64_t dim) const {
  return series(id, [&](const OutlineNode& node) { return static_cast<double>(node.shape[dim]); });
}

std::string Probes::name_of(const Series& sizes) const {
  for (const Symbol& symbol : symbols_) {
    const auto& [input, dim] = symbol.places.front();
    if (size(static_cast<NodeId>(input), dim) == sizes) return symbol.name;
  }
  return "";
}

std::string Probes::describe(std::size_t probe) const { return describe(sizes_[probe]); }

std::string Probes::describe(const Integers& sizes) const {
  std::string text;
  for (std::size_t s = 0; s < symbols_.size(); ++s)
    text += fmt::format("{}{} = {}", s > 0 ? ", " : "", symbols_[s].name, sizes[s]);
  return text;
}

}  // namespace spool::detail
