#include "training/plan.hpp"

#include <spool/spool.hpp>

#include "model/names.hpp"
#include "model/text.hpp"
#include "training/ct.hpp"
#include "training/symmetry.hpp"
#include "training/volume_plan.hpp"

namespace spool::segment {
namespace {

double in_hundredths(double x) { return std::round(x * 100) / 100; }

Input scaled_by(Scaling scaling, Input input, const Dataset& data, const Fingerprint& print) {
  input.scaling = scaling;
  if (scaling == Scaling::set) input.levels = set_levels(print.samples, input.channels);
  if (scaling == Scaling::ct) input.windows = ct_windows(data, print, input.channels);
  return input;
}

/// About how long a step takes on two cores of a fast processor. The constants are fitted to runs.
double seconds_per_step(const Architecture& a, std::int64_t pixels, std::int64_t channels,
                        std::int64_t classes) {
  const auto width = static_cast<double>(a.width);
  const auto shrink = static_cast<double>(a.stride * a.stride);
  double nanoseconds =
      60 + (14 * static_cast<double>(classes)) + (4 * static_cast<double>(channels));
  // The products of all levels, as a multiple of those of 3x3 filters at the finest.
  auto levels = static_cast<double>(a.encoder.empty() ? a.depth + 1 : 1);
  if (a.axes == 3) levels = 0;
  for (std::int64_t level = 0, voxel = 1; a.axes == 3 && level <= a.depth;
       voxel *= volume_of(a.pooling(level++))) {
    levels += static_cast<double>(volume_of(a.kernel(level))) / 9 *
              std::pow(static_cast<double>(a.width_at(level)) / width, 2) /
              static_cast<double>(voxel);
  }
  nanoseconds += width * ((a.axes == 3 ? 8 : 20) + (0.19 * width * levels)) / shrink;
  if (!a.encoder.empty())
    nanoseconds += a.encoder == "resnet18" ? 300 : (a.encoder == "resnet34" ? 550 : 900);
  double muon = 0;
  for (std::int64_t level = 0; level <= a.depth; ++level)
    muon +=
        (a.axes == 3 ? 12e-3 : 4e-3) * std::pow(static_cast<double>(a.width_at(level)) / 128, 3);
  return muon + (nanoseconds * 1e-9 * static_cast<double>(pixels));
}

class Planner {
 public:
  Planner(const Dataset& data, const Fingerprint& print, const Input& input, const Choices& given,
          const Start& start, std::optional<double> minutes, const Machine& machine)
      : data_(data),
        print_(print),
        input_(input),
        given_(given),
        start_(start),
        axes_(print.median_size.size()),
        is_timed_(minutes.has_value()),
        effort_(effort_for(print, minutes, machine)) {
    for (std::size_t k = 0; k < print.classes.size(); ++k) {
      if (k == print.background) continue;
      edge_ = std::max(edge_, print.classes[k].edge);
      mean_edge_ += print.classes[k].edge / static_cast<double>(print.classes.size() - 1);
      extent_ = std::max(extent_, print.classes[k].extent);
    }
    plan.encoder = start.encoder;
    set.spacing = print.samples[0]->spacing;
    choose_scaling();
    choose_symmetries();
    if (start.earlier) keep_network(start.earlier->architecture);
    if (axes_ == 3) {
      shape_for_volumes(plan, print, given, start, effort_);
    } else {
      if (!start.earlier) choose_levels();
      choose_patches();
    }
    require_fitting_patch();
    if (!start.earlier) choose_width();
    set.precision = given.precision.value_or(machine.has_bfloat16 ? "bfloat16" : "float32");
    if (machine.has_bfloat16) plan.reasons["precision"] = "the GPU multiplies it fastest";
    if (machine.gpu_bytes) fit_into(*machine.gpu_bytes);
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
    const Input by_set = scaled_by(Scaling::set, input_, data_, print_);
    const bool may_share = std::ranges::all_of(data_.samples, same_depth);
    const auto is_photo = [](const Sample& s) { return s.is_blank() || s.channels.is_color; };
    std::string& why = plan.reasons["scaling"];
    if (start_.earlier) {
      why = "as in the earlier model";
      const Scaling earlier = start_.earlier->input.scaling;
      set.scaling =
          earlier == Scaling::ct ? "ct" : (earlier == Scaling::set && may_share ? "set" : "image");
    } else if (!ct_channels(data_, print_).empty()) {
      why = data_.options.modalities.empty() ? "the values look like Hounsfield units"
                                             : "dataset.json says so";
      set.scaling = "ct";
    } else if (may_share && input_.bits == 8 && input_.channels == 3 &&
               std::ranges::all_of(data_.samples, is_photo)) {
      why = "colour pictures of 8 bits are already exposed";
      set.scaling = "set";
    } else if (may_share &&
               separation_under(by_set, print_).confused + 0.05 <
                   separation_under(scaled_by(Scaling::image, input_, data_, print_), print_)
                       .confused) {
      why = "the images' own levels tell the classes apart";
      set.scaling = "set";
    } else {
      why = "the classes stand out whatever an image's exposure";
      set.scaling = "image";
    }
    set.scaling = given_.scaling.value_or(set.scaling);
    const auto scaling = meaning_of<Scaling>(set.scaling, scaling_words);
    const double spread =
        separation_under(scaled_by(scaling, input_, data_, print_), print_).spread;
    set.jitter = given_.jitter.value_or(in_hundredths(
        std::clamp(spread, scaling == Scaling::set || scaling == Scaling::ct ? 0.02 : 0.1, 0.15)));
    plan.reasons["jitter"] = fmt::format("a class's levels vary by {:.2f} between images", spread);
  }

  void choose_symmetries() {
    for (const auto& [flag, letters] :
         {std::pair{"flip", given_.flip}, {"position", given_.position}}) {
      if (axes_ == 2 && letters.value_or("").ends_with('z'))
        refuse(fmt::format("--{} has z, but images have only x and y", flag));
    }
    const Symmetry symmetry(data_, print_);
    set.flip = given_.flip.value_or(letters_of(symmetry.flips, axes_));
    set.rotate =
        given_.rotate.value_or(symmetry.turns && set.flip.starts_with("xy") ? "xy" : "none");
    std::vector<std::int64_t> ordered = symmetry.ordered;
    if (start_.earlier)
      std::ranges::copy(start_.earlier->input.positions, std::back_inserter(ordered));
    ordered = axes_in(letters_of(ordered, axes_), axes_);
    std::erase_if(ordered, [&](std::int64_t axis) {
      return (set.rotate != "none" && axis_name(axis, axes_) != 'z') ||
             std::ranges::count(axes_in(set.flip, axes_), axis) > 0;
    });
    set.position = given_.position.value_or(letters_of(ordered, axes_));

    std::string against;
    for (std::size_t axis = 0; axis < axes_; ++axis) {
      if (symmetry.reasons[axis].empty()) continue;
      against += fmt::format("{}along {}, {}", against.empty() ? "" : "; ", axis_name(axis, axes_),
                             symmetry.reasons[axis]);
    }
    plan.reasons["flip"] = against.empty() ? "no class has a side" : against;
    plan.reasons["rotate"] = set.rotate != "none"              ? "no class has a direction"
                             : symmetry.reasons[axes_].empty() ? "a turn would flip too"
                                                               : symmetry.reasons[axes_];
    plan.reasons["position"] =
        ordered.empty() ? "the classes may be anywhere" : "classes keep their places";
  }

  /// What the effort buys, with the plan as it stands.
  [[nodiscard]] double affordable_steps() const {
    return effort_ / seconds_per_step(plan.architecture(axes_), set.batch * volume_of(set.patch),
                                      input_.channels, data_.classes.count());
  }

  /// The side of a patch that shows the largest objects with what is around them.
  [[nodiscard]] std::int64_t wanted_side() const {
    if (!plan.encoder.empty()) return 160;
    const std::int64_t side = extent_ < 48 && set.position == "none" ? 64 : 128;
    return std::max(side, 32 * set.stride) * (effort_ > 1200 ? 2 : 1);
  }

  void keep_network(const Architecture& before) {
    plan.merges = before.merges;
    plan.widest = before.widest;
    plan.waits = before.waits;
    plan.halvings = before.halvings;
    const auto keep = [&](const char* flag, std::int64_t& own, std::optional<std::int64_t> given,
                          std::int64_t value) {
      if (given.value_or(value) != value)
        refuse(fmt::format("--{} is {}, but the model of --init has {}", flag, *given, value),
               "leave it out");
      own = value;
      plan.reasons[flag] = "as in the earlier model";
    };
    keep("stride", set.stride, given_.stride, before.stride);
    keep("depth", set.depth, given_.depth, before.depth);
    keep("width", set.width, given_.width, before.width);
  }

  void choose_levels() {
    // Half the size costs a quarter, which buys more than it loses unless edges are much of a
    // class.
    const std::int64_t shortest = std::ranges::min(print_.median_size);
    const bool is_fine = mean_edge_ > 0.22 || edge_ > 0.55 || shortest < 48;
    const bool is_coarse = edge_ < 0.05 && extent_ >= 96 && shortest >= 384 && plan.encoder.empty();
    set.stride = given_.stride.value_or(is_fine ? 1 : (is_coarse ? 4 : 2));
    plan.reasons["stride"] = fmt::format("up to {:.0f}% of a class is at its edges", 100 * edge_);

    std::int64_t side = std::min(wanted_side(), std::ranges::max(print_.median_size));
    if (given_.patch) side = std::ranges::min(*given_.patch);
    set.depth = 1;
    while (set.depth < 4 && side >= 4 * (set.stride << (set.depth + 1))) ++set.depth;
    if (!plan.encoder.empty()) set.depth = 5 - set.stride;
    set.depth = given_.depth.value_or(set.depth);
    plan.reasons["depth"] = plan.encoder.empty()
                                ? "the lowest level keeps 4 pixels of a patch or more"
                                : "three stages of the " + plan.encoder;
    if (!plan.encoder.empty() && set.stride == 4)
      refuse("with an encoder, --stride must be 1 or 2");
    if (!plan.encoder.empty() && (set.depth + set.stride < 3 || set.depth + set.stride > 6)) {
      refuse(
          fmt::format("--depth is {}, but with an encoder and --stride {} it must be from {} to {}",
                      set.depth, set.stride, 3 - set.stride, 6 - set.stride));
    }
  }

  /// A wider network is better only if it can still take enough steps.
  void choose_width() {
    constexpr double enough_steps = 2000;
    for (const std::int64_t width : {64, 48, 32, 16}) {
      set.width = given_.width.value_or(plan.encoder.empty() ? width : 16 * set.stride);
      plan.widest = std::max<std::int64_t>(128, 4 * set.width);
      if (affordable_steps() >= enough_steps) break;
    }
    plan.reasons["width"] =
        plan.encoder.empty() ? "the widest that the time can train" : "a light decoder";
  }

  void choose_patches() {
    const std::int64_t unit = plan.architecture(axes_).units()[0];
    set.patch = given_.patch.value_or(std::vector<std::int64_t>());
    if (set.patch.size() == 1) set.patch.resize(axes_, set.patch[0]);
    for (std::size_t a = axes_; !given_.patch && a-- > 0;)
      set.patch.push_back(rounded_up(std::min(wanted_side(), print_.median_size[a]), unit));
    plan.reasons["patch"] =
        fmt::format("objects are up to about {:.0f} pixels across, in images of {}", extent_,
                    size_text(print_.median_size));

    // Batch norm needs many patches, and learning needs many steps.
    const double more = std::sqrt(std::clamp(effort_ / 240, 1.0, 16.0));
    const double fits = 32768 * static_cast<double>(volume_of(filled(axes_, set.stride))) /
                        static_cast<double>(volume_of(set.patch));
    set.batch = given_.batch.value_or(std::llround(std::clamp(fits * more, 6.0, 16 * more)));
    plan.reasons["batch"] = "enough for batch norm, and few enough for many steps";
  }

  void require_fitting_patch() const {
    const Shape units = plan.architecture(axes_).units();
    if (set.patch.size() != axes_ || Box::whole(plan.patch()).aligned(units).size != plan.patch()) {
      refuse(fmt::format("--patch is {}, but must be 1 or {} multiples of {}", flag_text(set.patch),
                         axes_, axes_ == 2 ? std::to_string(units[0]) : size_text(units)),
             "choose another, or a lower --depth");
    }
    if (set.batch * volume_of(set.patch) < 2 * volume_of(units))
      refuse("a batch has only one pixel at the network's lowest level",
             "raise --batch or --patch");
  }

  /// The most memory that a step takes, from a run that computes nothing.
  [[nodiscard]] double step_bytes(const Network& net, std::int64_t channels) const {
    Shape shape = {set.batch, channels};
    for (const std::int64_t side : plan.patch()) shape.push_back(side);
    meta::reset_peak_memory_stats();
    Tape tape({.training = true});
    const Tensor logits = [&] {
      const Autocast precision(dtype_named(set.precision));
      return net(zeros(shape, {.device = Device::meta()}));
    }();
    constexpr double held_by_the_loss = 8 * sizeof(float);  // For each logit.
    static_cast<void>(tape.backward(sum(logits)));
    return static_cast<double>(meta::memory_stats().peak_bytes) +
           (held_by_the_loss * static_cast<double>(logits.numel()));
  }

  /// Gives up patches while there are enough for batch norm, then their size, and then the rest.
  /// Half of the memory is left for the cache, the optimisers and cuDNN's workspace.
  void fit_into(double bytes) {
    const std::int64_t enough_patches = axes_ == 2 ? 6 : 2;
    const Architecture architecture = plan.architecture(axes_);
    const std::int64_t channels = input_.channels + std::ssize(axes_in(set.position, axes_));
    const auto net = make_network(architecture, {channels, data_.classes.count()});
    net->to(Device::meta());
    const std::string why = fmt::format("what fits the GPU's {:.1f} GB", bytes / 1e9);
    while (step_bytes(*net, channels) > bytes / 2) {
      std::int64_t& longest = *std::ranges::max_element(set.patch);
      const std::int64_t unit = architecture.units()[-1 - (&longest - set.patch.data())];
      // A volume's halvings follow from its patch, when the run is repeated.
      const bool can_shrink = !given_.patch && longest > (axes_ == 2 ? 2 : 4) * unit;
      if (!given_.batch && set.batch > (can_shrink ? enough_patches : 2)) {
        set.batch -= (set.batch + 7) / 8;
        plan.reasons["batch"] = why;
      } else if (can_shrink) {
        longest = std::min(longest - unit, rounded_up(longest * 3 / 4, unit));
        plan.reasons["patch"] = why;
      } else {
        return;
      }
    }
  }

  void choose_sampling() {
    const double rarest = std::ranges::min(print_.classes, {}, &ClassPrint::share).share;
    set.rare = given_.rare.value_or(rarest < 0.002 ? 0.5 : 0.33);
    plan.reasons["rare"] = fmt::format("the rarest class has {:.2g}% of the pixels", 100 * rarest);

    // In a volume every object is a small share, and a weight would make it come out too large.
    const double common = axes_ == 2 ? print_.classes[print_.background].share : 0.01;
    for (const ClassPrint& own : print_.classes)
      set.class_weights.push_back(
          in_hundredths(std::clamp(std::pow(common / own.share, 0.3), 1.0, 5.0)));
    set.class_weights = given_.class_weights.value_or(set.class_weights);
    plan.reasons["class-weights"] = "rare classes count for more";
    if (set.class_weights.size() != print_.classes.size()) {
      refuse(fmt::format("--class-weights gives {} weights, but there are {} classes",
                         set.class_weights.size(), print_.classes.size()),
             "give one for each, in the order of their values");
    }
    const bool is_to_scale = input_.layouts && input_.layouts->have_spacing;
    set.zoom = given_.zoom.value_or(edge_ > 0.7 ? 1 : (is_to_scale ? 1.2 : 1.4));
    plan.reasons["zoom"] = edge_ > 0.7   ? "resampling would break the thinnest lines"
                           : is_to_scale ? "all volumes are at one scale"
                                         : "objects may be of other sizes";
  }

  void choose_schedule() {
    const double steps = affordable_steps();
    // A small set is learned long before the effort is spent.
    const double most =
        is_timed_ ? 1e9
                  : std::max(600.0, 300 * static_cast<double>(print_.pixels) /
                                        static_cast<double>(set.batch * volume_of(set.patch)));
    set.steps = given_.steps.value_or(rounded_up(std::llround(std::clamp(steps, 50.0, most)), 50));
    plan.reasons["steps"] =
        is_timed_ ? "a first guess, which the clock will correct"
                  : fmt::format("for {:.3g} million labelled pixels and {} classes",
                                static_cast<double>(print_.labelled) / 1e6, print_.classes.size());
    set.warmup = given_.warmup.value_or(std::clamp<std::int64_t>(set.steps / 25, 1, 200));
    set.validate_every =
        given_.validate_every.value_or(std::max<std::int64_t>((set.steps + 7) / 8, 10));
    set.optimizer = given_.optimizer.value_or("muon");
    set.lr = given_.lr.value_or(start_.weights.empty() ? 3e-3 : 2e-3);
    set.seed = given_.seed.value_or(0);
  }

  const Dataset& data_;
  const Fingerprint& print_;
  const Input& input_;
  const Choices& given_;
  const Start& start_;
  std::size_t axes_;
  bool is_timed_;
  double effort_;
  Settings& set = plan.settings;
  double edge_ = 0;  ///< Of the finest class but the background.
  double mean_edge_ = 0;
  double extent_ = 0;  ///< Of the largest.
};

}  // namespace

double effort_for(const Fingerprint& print, std::optional<double> minutes, const Machine& machine) {
  // More pixels and more classes repay more training, up to what a laptop does in minutes.
  const double worth = (print.median_size.size() == 3 ? 21 : 7) *
                       std::sqrt(static_cast<double>(print.labelled) / 1e6) *
                       static_cast<double>(print.classes.size());
  return (minutes ? 60 * *minutes : std::clamp(worth, 30.0, 240.0)) *
         (minutes || machine.gpu_bytes ? machine.power : 1);
}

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
               const Choices& choices, const Start& start, std::optional<double> minutes,
               const Machine& machine) {
  return Planner(data, print, input, choices, start, minutes, machine).plan;
}

Description describe(const Plan& plan, const Dataset& data, const Fingerprint& print, Input input) {
  const Settings& set = plan.settings;
  const std::size_t axes = print.median_size.size();
  input = scaled_by(meaning_of<Scaling>(set.scaling, scaling_words), input, data, print);
  input.positions = axes_in(set.position, axes);
  input.spacing = set.spacing;
  return {plan.architecture(axes), input, data.classes, data.options.rules,
          axes_in(set.flip, axes)};
}

}  // namespace spool::segment
