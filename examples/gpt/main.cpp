// Trains a character model on any UTF-8 text file, and writes more such text.

#include <CLI/CLI.hpp>

#include "common/output.hpp"
#include "common/progress.hpp"
#include "model.hpp"
#include "text.hpp"

using namespace gpt;

namespace {

struct Options {
  std::string text;
  std::string model = "gpt.safetensors";
  std::string device = to_string(Device::best());
  std::string prompt;
  Sizes sizes;
  std::int64_t steps = 1500;
  std::int64_t length = 400;
  std::uint64_t seed = 0;
  double temperature = 0.8;
  examples::Output::Options output;
};

constexpr std::int64_t file_format = 1;

/// Runs of `length` tokens that start `stride` apart, each with the same run one place later.
struct Windows {
  Tensor tokens;
  std::int64_t length;
  std::int64_t stride;

  [[nodiscard]] std::int64_t size() const { return ((tokens.numel() - 1 - length) / stride) + 1; }
  std::pair<Tensor, Tensor> operator[](std::int64_t i) const {
    const Tensor run = tokens.slice(0, i * stride, (i * stride) + length + 1);
    return {run.slice(0, 0, -1), run.slice(0, 1)};
  }
};

/// The mean loss of `predict`, which gives logits [N, positions, alphabet].
double mean_loss(const Windows& windows, Device device,
                 const std::function<Tensor(const Tensor&)>& predict) {
  double total = 0;
  for (const auto& [tokens, next] : data::DataLoader(windows, {.batch_size = 32, .device = device}))
    total += cross_entropy(predict(tokens).transpose(1, 2), next, {.reduction = Reduction::sum})
                 .item<double>();
  return total / static_cast<double>(windows.size() * windows.length);
}

/// The baseline, which knows only how often each character follows each other.
double bigram_loss(const Tensor& known, const Windows& held_out, std::int64_t alphabet) {
  const Tensor counts =
      metrics::confusion_matrix(known.slice(0, 1), known.slice(0, 0, -1), alphabet);
  const Tensor logits = log(counts + 0.1);
  return mean_loss(held_out, Device::cpu(),
                   [&](const Tensor& tokens) { return embedding(tokens, logits); });
}

void write_sample(const Model& model, const Numbers& alphabet, const Options& options) {
  Numbers tokens = tokens_of(characters_for(options.prompt, "the prompt", alphabet), alphabet);
  for (const std::int64_t token : tokens) std::cout << spelling(alphabet[token]);
  if (tokens.empty()) tokens.push_back(0);  // In most texts, the end of a line.
  Generator generator(options.seed);
  const std::int64_t context = model.sizes.context;
  Cache cache(model.sizes);
  for (std::int64_t i = 0; i < options.length; ++i) {
    // Positions end at the context, so a full cache starts again from the latest half.
    if (cache.length == context) cache.length = 0;
    const std::int64_t unseen =
        cache.length > 0 ? 1 : std::min(std::ssize(tokens), (context + 1) / 2);
    const Tensor input = tensor(std::span(tokens).last(unseen), {1, unseen},
                                {.device = model.token.weight.device()});
    const Tensor chances = softmax(model(input, &cache).select(1, -1) / options.temperature, -1);
    tokens.push_back(multinomial(chances, 1, {.generator = &generator}).item<std::int64_t>());
    std::cout << spelling(alphabet.at(tokens.back())) << std::flush;
  }
  std::cout << '\n';
}

/// The alphabet in a model's file, or none if it is some other file.
Numbers alphabet_in(const StateDict& saved) {
  const auto found = saved.find("alphabet.value");
  return found != saved.end() ? found->second.to_vector<std::int64_t>() : Numbers();
}

void train(const Options& options) {
  const Device device = Device::parse(options.device);
  if (std::error_code absent; std::filesystem::equivalent(options.text, options.model, absent))
    throw std::runtime_error("--model is the text itself, which the model would replace");
  examples::Output output(options.model, "--model", options.output);
  const Numbers characters =
      characters_for(read_text(options.text), options.text,
                     output.resumes() ? alphabet_in(io::load(options.model)) : Numbers());
  const Numbers alphabet = alphabet_of(characters);
  Sizes sizes = options.sizes;
  sizes.alphabet = std::ssize(alphabet);
  const Tensor tokens = tensor(tokens_of(characters, alphabet));
  if (tokens.numel() < 10 * (sizes.context + 1) || sizes.alphabet < 2)
    throw std::runtime_error(fmt::format("the text needs at least {} characters, of two kinds",
                                         10 * (sizes.context + 1)));
  if (sizes.width % sizes.heads != 0)
    throw std::runtime_error("--width must be a multiple of --heads");
  const Tensor known = tokens.slice(0, 0, tokens.numel() * 9 / 10);
  const Windows held_out = {tokens.slice(0, known.numel()), sizes.context, sizes.context};

  manual_seed(options.seed);
  Model model(sizes);
  model.to(device);
  data::DataLoader batches(Windows{known, sizes.context, 1},
                           {.batch_size = 16, .shuffle = true, .device = device});
  optim::AdamW adam(model, {.lr = 3e-3, .weight_decay = 0.1});
  const std::int64_t warm = (options.steps / 20) + 1;
  const optim::LinearLR warm_up(adam, {.start_factor = 0.05, .total_iters = warm});
  const optim::CosineAnnealingLR cool_down(adam, options.steps);
  optim::SequentialLR schedule(adam, {warm_up, cool_down}, {warm});

  // With these two in it, the file is all that `sample` needs.
  const Numbers layout = {file_format, sizes.context, sizes.width, sizes.layers, sizes.heads};
  Tensor saved_layout = tensor(layout);
  Tensor saved_alphabet = tensor(alphabet);
  const io::TrainingState state({{"model", model},
                                 {"optimizer", adam},
                                 {"schedule", schedule},
                                 {"loader", batches},
                                 {"layout", saved_layout},
                                 {"alphabet", saved_alphabet}});
  if (output.resumes()) state.load(options.model);
  if (saved_layout.to_vector<std::int64_t>() != layout ||
      saved_alphabet.to_vector<std::int64_t>() != alphabet)
    throw std::runtime_error(options.model + " was trained on another text, or with other sizes");

  examples::Progress progress(options.steps, schedule.steps());
  while (schedule.steps() < options.steps) {
    const auto [input, next] = batches.next();
    Tape tape;
    const Tensor loss = cross_entropy(model(input, nullptr).flatten(0, 1), next.flatten());
    Gradients gradients = tape.backward(loss);
    gradients.clip_norm(1);
    adam.step(gradients);
    schedule.step();
    if (schedule.steps() % 100 == 0 || schedule.steps() == options.steps) output.save(state);
    progress.step_done(loss.item<double>());
  }
  progress.finish();

  fmt::print(
      "Held-out loss {:.3f} nats a character, against a bigram model's {:.3f}. The model is in "
      "{}.\n\n",
      mean_loss(held_out, device, [&](const Tensor& input) { return model(input, nullptr); }),
      bigram_loss(known, held_out, sizes.alphabet), options.model);
  write_sample(model, alphabet, options);
}

void sample(const Options& options) {
  StateDict saved = io::load(options.model);
  const Numbers layout =
      saved.contains("layout.value") ? saved["layout.value"].to_vector<std::int64_t>() : Numbers();
  if (layout.size() != 5 || layout[0] != file_format || std::ranges::min(layout) < 1 ||
      layout[3] > std::ssize(saved))
    throw std::runtime_error(options.model + " was not written by gpt train");
  const Numbers alphabet = alphabet_in(saved);
  Model model({std::ssize(alphabet), layout[1], layout[2], layout[3], layout[4]});
  model.load_state_dict(strip_prefix(saved, "model."));
  model.to(Device::parse(options.device));
  write_sample(model, alphabet, options);
}

int run(int argc, char** argv) {
  Options options;
  CLI::App app("Trains a character model on a text file, and samples from it.", "gpt");
  app.require_subcommand(1)->option_defaults()->always_capture_default();
  const CLI::Range positive(1, 1'000'000'000);
  CLI::App* training =
      app.add_subcommand("train", "Train on the first nine tenths of a text, and test on the rest");
  training->add_option("text", options.text, "A text file, in UTF-8")->required();
  training->add_option("--steps", options.steps, "How many batches to train on")->check(positive);
  training->add_option("--context", options.sizes.context, "How many characters it sees")
      ->check(positive);
  training->add_option("--width", options.sizes.width, "Features at each position")
      ->check(positive);
  training->add_option("--layers", options.sizes.layers, "Transformer blocks")
      ->check(CLI::Range(1, 1000));
  training->add_option("--heads", options.sizes.heads, "Attention heads")->check(positive);
  training->add_flag("--resume", options.output.resume, "Go on from --model, if it is there");
  training->add_flag("--overwrite", options.output.overwrite, "Replace --model, if it is there")
      ->excludes("--resume");
  CLI::App* sampling = app.add_subcommand("sample", "Write text with a trained model");
  sampling->add_option("--prompt", options.prompt, "How the text starts");
  for (CLI::App* command : {training, sampling}) {
    command->add_option("--model", options.model, "The model's file");
    command->add_option("--length", options.length, "How many characters to write")
        ->check(positive);
    command->add_option("--temperature", options.temperature, "Lower is more predictable")
        ->check(CLI::Range(1e-3, 1e3));
    command->add_option("--seed", options.seed, "Fixes every random choice");
    command->add_option("--device", options.device, "cpu, cuda, cuda:N or sim");
  }
  CLI11_PARSE(app, argc, argv);
  training->parsed() ? train(options) : sample(options);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
