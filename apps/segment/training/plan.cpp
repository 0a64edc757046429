#include "training/plan.hpp"

#include "model/names.hpp"
#include "model/text.hpp"
#include "training/symmetry.hpp"

namespace spool::segment {
namespace {

double in_hundredths(double x) { return std::round(x * 100) / 100; }

Input scaled_by(Scaling scaling, Input input, const Fingerprint& print) {
  input.scaling = scaling;
  if (scaling == Scaling::set) input.levels = set_levels(print.samples, input.channels);
  return input;
}

/// About how long two cores take to train on one pixel, as measured on a fast desktop processor.
double seconds_per_pixel(const Architecture& a, std::int64_t channels, std::int64_t classes) {
  const auto width = static_cast<double>(a.width);
  const auto shrink = static_cast<double>(a.stride * a.stride);
  double nanoseconds = (12 * static_cast<double>(classes)) + (4 * static_cast<double>(channels));
  if (a.encoder.empty())
    return (nanoseconds + (width * (14 + (0.2 * width * static_cast<double>(a.depth + 1))) / shrink)) * 1e-9;
  nanoseconds += a.encoder == "resnet18" ? 300 : (a.encoder == "resnet34" ? 550 : 900);
  return (nanoseconds + (width * (10 + (0.5 * width)) / shrink)) * 1e-9;
}

class Planner {
 public:
  Planner(const Dataset& data, const Fingerprint& print, const Input& input, const Choices& given,
          const Start& start, std::optional<double> seconds)
      : data_(data), print_(print), input_(input), given_(given), start_(start),
        axes_(print.median_size.size()), is_timed_(seconds.has_value()) {
    // More pixels and more classes repay more training, up to what a laptop does in minutes.
    const double worth = 9 * std::sqrt(static_cast<double>(print.labelled) / 1e6) *
                         static_cast<double>(print.classes.size());
    effort_ = seconds.value_or(std::clamp(worth, 35.0, 400.0));
    for (std::size_t k = 0; k < print.classes.size(); ++k) {
      if (k == print.background) continue;
      edge_ = std::max(edge_, print.classes[k].edge);
      extent_ = std::max(extent_, print.classes[k].extent);
    }
    plan.encoder = start.encoder;
    choose_scaling();
    choose_symmetries();
    choose_network();
    choose_patches();
    choose_sampling();
    choose_schedule();
    const Json flags = json_of(given);
    for (const auto& [flag, value] : flags.items()) plan.reasons[flag] = "given";
  }

  Plan plan{};

 private:
  /// Scaling each image by itself is right whatever its exposure, but loses what its levels say.
  void choose_scaling() {
    const auto same_depth = [&](const Sample& s) { return s.channels.bits == input_.bits; };
    const Input by_set = scaled_by(Scaling::set, input_, print_);
    const bool may_share = std::ranges::all_of(data_.samples, same_depth);
    const auto is_photo = [](const Sample& s) { return s.is_blank() || s.channels.is_color; };
    std::string& why = plan.reasons["scaling"];
    if (start_.earlier) {
      why = "as in the earlier model";
      set.scaling = start_.earlier->input.scaling == Scaling::set && may_share ? "set" : "image";
    } else if (may_share && input_.bits == 8 && input_.channels == 3 &&
               std::ranges::all_of(data_.samples, is_photo)) {
      why = "colour pictures of 8 bits are already exposed";
      set.scaling = "set";
    } else if (may_share && separation_under(by_set, print_).confused + 0.05 <
                                separation_under(scaled_by(Scaling::image, input_, print_), print_).confused) {
      why = "the images' own levels tell the classes apart";
      set.scaling = "set";
    } else {
      why = "the classes stand out whatever an image's exposure";
      set.scaling = "image";
    }
    set.scaling = given_.scaling.value_or(set.scaling);
    const auto scaling = meaning_of<Scaling>(set.scaling, scaling_words);
    const double spread = separation_under(scaled_by(scaling, input_, print_), print_).spread;
    set.jitter = given_.jitter.value_or(
        in_hundredths(std::clamp(spread, scaling == Scaling::set ? 0.02 : 0.1, 0.2)));
    plan.reasons["jitter"] = fmt::format("a class's levels vary by {:.2f} between images", spread);
  }

  void choose_symmetries() {
    const Symmetry symmetry(data_, print_);
    set.flip = given_.flip.value_or(letters_of(symmetry.flips, axes_));
    set.rotate = given_.rotate.value_or(symmetry.turns && axes_in(set.flip, axes_).size() == axes_ ? "xy" : "none");
    std::vector<std::int64_t> ordered = symmetry.ordered;
    if (start_.earlier) std::ranges::copy(start_.earlier->input.positions, std::back_inserter(ordered));
    ordered = axes_in(letters_of(ordered, axes_), axes_);
    std::erase_if(ordered, [&](std::int64_t axis) {
      return set.rotate != "none" || std::ranges::count(axes_in(set.flip, axes_), axis) > 0;
    });
    set.position = given_.position.value_or(letters_of(ordered, axes_));

    std::string against;
    for (std::size_t axis = 0; axis < axes_; ++axis) {
      if (symmetry.reasons[axis].empty()) continue;
      against += fmt::format("{}along {}, {}", against.empty() ? "" : "; ", axis_name(axis, axes_),
                             symmetry.reasons[axis]);
    }
    plan.reasons["flip"] = against.empty() ? "no class has a side" : against;
    plan.reasons["rotate"] = set.rotate != "none"               ? "no class has a direction"
                             : symmetry.reasons[axes_].empty() ? "a turn would flip too"
                                                               : symmetry.reasons[axes_];
    plan.reasons["position"] = ordered.empty() ? "the classes may be anywhere" : "classes keep their places";
  }

  [[nodiscard]] Architecture architecture() const {
    return {static_cast<std::int64_t>(axes_), plan.encoder, set.width, set.depth, set.stride, plan.merges};
  }

  /// The pixels that the effort buys with the network as it stands.
  [[nodiscard]] double affordable_pixels() const {
    return effort_ / seconds_per_pixel(architecture(), input_.channels, data_.classes.count());
  }

  /// The side of a patch that shows the largest objects with what is around them.
  [[nodiscard]] std::int64_t wanted_side() const {
    const bool needs_context = set.position != "none" || !plan.encoder.empty();
    if (extent_ < 24 && !needs_context) return 64;
    return effort_ < 120 ? 96 : (plan.encoder.empty() && effort_ < 1200 ? 128 : 160);
  }

  void keep_earlier_network() {
    const Architecture& before = start_.earlier->architecture;
    plan.merges = before.merges;
    const auto keep = [&](const char* flag, std::int64_t& own, std::optional<std::int64_t> given, std::int64_t value) {
      if (given.value_or(value) != value)
        refuse(fmt::format("--{} is {}, but the model of --init has {}", flag, *given, value), "leave it out");
      own = value;
      plan.reasons[flag] = "as in the earlier model";
    };
    keep("stride", set.stride, given_.stride, before.stride);
    keep("depth", set.depth, given_.depth, before.depth);
    keep("width", set.width, given_.width, before.width);
  }

  void choose_network() {
    if (start_.earlier) return keep_earlier_network();
    // Half the size costs a quarter, which buys more than it loses unless edges are much of a class.
    const bool is_fine = edge_ > (effort_ > 200 ? 0.55 : 0.3) || std::ranges::min(print_.median_size) < 48;
    set.stride = given_.stride.value_or(is_fine ? 1 : 2);
    plan.reasons["stride"] = fmt::format("{:.0f}% of the finest class is at its edges", 100 * edge_);

    std::int64_t side = std::min(wanted_side(), std::ranges::max(print_.median_size));
    if (given_.patch) side = std::ranges::min(*given_.patch);
    set.depth = 1;
    while (set.depth < 4 && side >= 4 * (set.stride << (set.depth + 1))) ++set.depth;
    if (!plan.encoder.empty()) set.depth = 5 - set.stride;
    set.depth = given_.depth.value_or(set.depth);
    plan.reasons["depth"] = plan.encoder.empty() ? "the lowest level keeps 4 pixels of a patch or more"
                                                 : "three stages of the " + plan.encoder;
    if (!plan.encoder.empty() && (set.depth + set.stride < 3 || set.depth + set.stride > 6)) {
      refuse(fmt::format("--depth is {}, but with an encoder and --stride {} it must be from {} to {}",
                         set.depth, set.stride, 3 - set.stride, 6 - set.stride));
    }

    // A wider network is better only if it can still see enough pixels.
    constexpr double enough_pixels = 4e8;
    for (const std::int64_t width : {64, 48, 32, 16}) {
      set.width = width;
      if (affordable_pixels() >= enough_pixels) break;
    }
    if (!plan.encoder.empty()) set.width = 16 * set.stride;
    set.width = given_.width.value_or(set.width);
    plan.reasons["width"] = "the widest that the time can train";
  }

  void choose_patches() {
    const std::int64_t unit = architecture().unit();
    set.patch = given_.patch.value_or(std::vector<std::int64_t>());
    if (set.patch.size() == 1) set.patch.resize(axes_, set.patch[0]);
    for (std::size_t a = axes_; !given_.patch && a-- > 0;)
      set.patch.push_back(rounded_up(std::min(wanted_side(), print_.median_size[a]), unit));
    if (set.patch.size() != axes_ || std::ranges::any_of(set.patch, [&](std::int64_t n) { return n % unit != 0; })) {
      refuse(fmt::format("--patch is {}, but must be 1 or {} multiples of {}", flag_text(set.patch), axes_, unit),
             "choose another, or a lower --depth");
    }
    plan.reasons["patch"] = fmt::format("objects are up to about {:.0f} pixels across, in images of {}",
                                        extent_, size_text(print_.median_size));

    // Batch norm needs many patches, and learning needs many steps.
    const double pixels = std::clamp(affordable_pixels() / 4000, 65536.0, 1048576.0);
    const auto fits = std::llround(pixels / static_cast<double>(volume_of(set.patch)));
    set.batch = given_.batch.value_or(std::clamp<std::int64_t>(fits, 6, 32));
    plan.reasons["batch"] = "enough for batch norm, and few enough for many steps";
    if (set.batch * volume_of(set.patch) < 2 * volume_of(filled(axes_, unit)))
      refuse("a batch has only one pixel at the network's lowest level", "raise --batch or --patch");
  }

  void choose_sampling() {
    const double rarest = std::ranges::min(print_.classes, {}, &ClassPrint::share).share;
    set.rare = given_.rare.value_or(rarest < 0.002 ? 0.5 : 0.33);
    plan.reasons["rare"] = fmt::format("the rarest class has {:.2g}% of the pixels", 100 * rarest);

    const double commonest = print_.classes[print_.background].share;
    for (const ClassPrint& own : print_.classes)
      set.class_weights.push_back(in_hundredths(std::min(std::pow(commonest / own.share, 0.3), 5.0)));
    set.class_weights = given_.class_weights.value_or(set.class_weights);
    plan.reasons["class-weights"] = "rare classes count for more";
    if (set.class_weights.size() != print_.classes.size()) {
      refuse(fmt::format("--class-weights gives {} weights, but there are {} classes",
                         set.class_weights.size(), print_.classes.size()),
             "give one for each, in the order of their values");
    }
    set.zoom = given_.zoom.value_or(edge_ > 0.7 ? 1 : 1.3);
    plan.reasons["zoom"] = edge_ > 0.7 ? "resampling would break the thinnest lines" : "objects may be of other sizes";
  }

  void choose_schedule() {
    const double steps = affordable_pixels() / static_cast<double>(set.batch * volume_of(set.patch));
    // A small set is learned long before the effort is spent.
    const double most = is_timed_ ? 1e9 : std::max(600.0, 300 * static_cast<double>(print_.pixels) /
                                                              static_cast<double>(set.batch * volume_of(set.patch)));
    set.steps = given_.steps.value_or(rounded_up(std::llround(std::clamp(steps, 50.0, most)), 50));
    plan.reasons["steps"] = is_timed_ ? "a first guess, which the clock will correct"
                                      : fmt::format("for {:.3g} million labelled pixels and {} classes",
                                                    static_cast<double>(print_.labelled) / 1e6, print_.classes.size());
    set.warmup = given_.warmup.value_or(std::clamp<std::int64_t>(set.steps / 25, 1, 200));
    set.validate_every = given_.validate_every.value_or(std::max<std::int64_t>(set.steps / 10, 10));
    set.lr = given_.lr.value_or(start_.earlier ? 1.5e-3 : (plan.encoder.empty() ? 4e-3 : 3e-3));
    set.precision = given_.precision.value_or("float32");
    set.seed = given_.seed.value_or(0);
  }

  const Dataset& data_;
  const Fingerprint& print_;
  const Input& input_;
  const Choices& given_;
  const Start& start_;
  std::size_t axes_;
  bool is_timed_;
  Settings& set = plan.settings;
  double effort_ = 0;  ///< In the seconds of `seconds_per_pixel`.
  double edge_ = 0;    ///< Of the finest class but the background.
  double extent_ = 0;  ///< Of the largest.
};

}  // namespace

void Plan::print() const {
  fmt::print("The plan, as flags that change it:\n");
  const Json all = json_of(settings);
  for (const auto& [flag, value] : all.items()) {
    const std::string text = fmt::format("--{} {}", flag, flag_text(value));
    const auto why = reasons.find(flag);
    fmt::print("  {}\n", why == reasons.end() ? text : fmt::format("{:24}  {}", text, why->second));
  }
}

Plan make_plan(const Dataset& data, const Fingerprint& print, const Input& input,
               const Choices& choices, const Start& start, std::optional<double> seconds) {
  return Planner(data, print, input, choices, start, seconds).plan;
}

Description describe(const Plan& plan, const Dataset& data, const Fingerprint& print, Input input) {
  const Settings& set = plan.settings;
  const std::size_t axes = print.median_size.size();
  input = scaled_by(meaning_of<Scaling>(set.scaling, scaling_words), input, print);
  input.positions = axes_in(set.position, axes);
  return {{static_cast<std::int64_t>(axes), plan.encoder, set.width, set.depth, set.stride, plan.merges},
          input, data.classes, data.rules, axes_in(set.flip, axes)};
}

}  // namespace spool::segment
