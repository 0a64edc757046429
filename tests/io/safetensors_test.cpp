#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include <sys/wait.h>
#include "support.hpp"

TEST_SUITE_BEGIN("io");

namespace {

/// Checks the tensors that fixtures/make_files.py saves.
void check_every_dtype(const StateDict& state) {
  CHECK(state.size() == 11);
  for (const char* name :
       {"uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"}) {
    CHECK(to_string(state.at(name).dtype()) == name);
    CHECK(error_of(state.at(name), arange(6).reshape({2, 3})) == 0);
  }
  CHECK(state.at("bool").dtype() == DType::boolean);
  CHECK(reals(state.at("bool")) == Reals{0, 1, 1, 1, 1, 1});
  CHECK(error_of(state.at("rank 0"), full({}, 1.5)) == 0);
  CHECK(state.at("empty").shape() == Shape(0, 3));
  CHECK(state.contains("naïve \"name\""));
}

std::string file_with(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header +
         std::string(data_bytes, '\2');
}

}  // namespace

TEST_CASE("a file from PyTorch loads") {
  check_every_dtype(io::load(fixture("from_pytorch.safetensors")));
  CHECK(io::load_metadata(fixture("from_pytorch.safetensors")) ==
        io::Metadata{{"note", "from Python"}});
}

TEST_CASE("a file of Spool's format 1 loads, and save writes the same bytes of data") {
  const StateDict state = io::load(fixture("format_1.safetensors"));
  check_every_dtype(state);
  const TempDir dir;
  io::save(dir / "again", state, {.metadata = io::load_metadata(fixture("format_1.safetensors"))});
  const auto parts_of = [](const std::string& path) {
    const std::string bytes = read_file(path);
    std::uint64_t length = 0;
    std::memcpy(&length, bytes.data(), sizeof length);
    return std::pair(nlohmann::json::parse(bytes.substr(8, length)), bytes.substr(8 + length));
  };
  auto expected = parts_of(fixture("format_1.safetensors"));
  expected.first["__metadata__"].update({{"format", "pt"}, {"spool.added", "format"}});
  CHECK((parts_of(dir / "again") == expected));
}

TEST_CASE("a file says that its layouts are PyTorch's, and gives back just the user's metadata") {
  const TempDir dir;
  for (const io::Metadata& metadata :
       std::vector<io::Metadata>{{}, {{"note", "a"}}, {{"format", "pt"}}, {{"format", "mine"}}}) {
    io::save(dir / "file", {{"format", ones({})}}, {.metadata = metadata});
    CHECK(io::load_metadata(dir / "file") == metadata);
    CHECK(has(read_file(dir / "file"),
              fmt::format(R"("format":"{}")",
                          metadata.contains("format") ? metadata.at("format") : "pt")));
  }
  CHECK(io::load_metadata(fixture("sharded/model-00001-of-00002.safetensors")) ==
        io::Metadata{{"format", "pt"}});
}

TEST_CASE("types that Spool lacks are widened, to the values that PyTorch gives") {
  const StateDict state = io::load(fixture("narrow.safetensors"), {.device = accelerator()});
  for (const std::string name : {"int8", "int16", "uint16", "uint32", "uint64"}) {
    INFO(name);
    CHECK(state.at(name).dtype() ==
          (name == "uint32" || name == "uint64" ? DType::int64 : DType::int32));
    CHECK(state.at(name).shape() == Shape(1, 3));
    CHECK(integers(state.at(name)) == integers(state.at(name + "/wide")));
  }
  // As text, in which NaNs are equal and zeros have signs.
  const auto spelled = [](const Tensor& t) {
    std::string text;
    for (const double value : reals(t))
      text += std::isnan(value) ? "nan " : fmt::format("{} ", value);
    return text;
  };
  for (const std::string name : {"e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"}) {
    CHECK(state.at(name).dtype() == DType::float32);
    CHECK(spelled(state.at(name)) == spelled(state.at(name + "/wide")));
  }
}

TEST_CASE("any layout and device is saved in logical order") {
  const TempDir dir;
  const Tensor turned = pattern({3, 4}).to(accelerator()).transpose(0, 1);
  const io::Metadata metadata = {{"a\"b", "line\nbreak"}};
  io::save(dir / "größe", {{"t", turned}}, {.metadata = metadata});
  const Tensor back = io::load(dir / "größe", {.device = Device::sim(1)}).at("t");
  CHECK(back.device() == Device::sim(1));
  CHECK(error_of(back, turned) == 0);
  CHECK(io::load_metadata(dir / "größe") == metadata);
}

TEST_CASE("the checksum is the standard CRC-32") {
  const TempDir dir;
  io::save(dir / "digits", {{"t", arange(int{'1'}, '9' + 1, {DType::uint8})}});
  CHECK(has(read_file(dir / "digits"), "cbf43926"));
}

TEST_CASE("every truncation is refused, and no flipped bit changes a value") {
  const TempDir dir;
  const std::string path = dir / "file";
  io::save(path, {{"weight", pattern({2})}});
  const std::string good = read_file(path);
  for (std::size_t at = 0; at < good.size(); ++at) {
    write_file(path, good.substr(0, at));
    REFUSES(FileError, path, io::load(path));
    std::string flipped = good;
    flipped[at] = static_cast<char>(flipped[at] ^ (1 << (at % 8)));
    write_file(path, flipped);
    if (at >= good.size() - 16)
      REFUSES(FileError, "\"weight\" does not match its checksum", io::load(path));
    try {
      CHECK(error_of(io::load(path).at("weight"), pattern({2})) == 0);
    } catch (const FileError& error) {
      CHECK(has(error.what(), path));
    }
  }
}

TEST_CASE("files past a limit are refused with little memory") {
  const TempDir dir;
  const std::size_t size = 30'000'000;  // Parsed, each byte would take 16 or more.
  write_file(dir / "deep", file_with(std::string(size, '['), 0));
  std::string wide = R"({"a":[0)";
  while (wide.size() < size) wide += ",0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0";
  write_file(dir / "wide", file_with(wide + "]}", 0));
  write_file(dir / "long", std::string("\0\0\0\0\1\0\0\0{}", 10));
  write_file(
      dir / "large",
      file_with(R"({"a":{"dtype":"U8","shape":[2000000000],"data_offsets":[0,2000000000]}})", 4));
  write_file(dir / "long.npy", std::string("\x93NUMPY\2\0\0\0\0\x7F{}", 14));
  write_file(dir / "large.idx", std::string("\0\0\x08\1\x7F\0\0\0", 8));

  const MemoryCap cap(4 * size);
  REFUSES(FileError, "not a JSON table", io::load(dir / "deep"));
  REFUSES(FileError, "too many entries", io::load(dir / "wide"));
  REFUSES(FileError, "not a safetensors file", io::load(dir / "long"));
  REFUSES(FileError, "is cut short", io::load(dir / "large"));
  REFUSES(FileError, "damaged header", io::load_npy(dir / "long.npy"));
  REFUSES(FileError, "is cut short", io::load_idx(dir / "large.idx"));
  REFUSES(MemoryError, "no room", zeros({size * 2}, f64));
}

TEST_CASE("files that lie, or are something else, are refused") {
  const TempDir dir;
  const std::string path = dir / "file";
  const auto one = [](const std::string& dtype, const std::string& shape,
                      const std::string& offsets) {
    return fmt::format(R"("a":{{"dtype":"{}","shape":{},"data_offsets":{}}})", dtype, shape,
                       offsets);
  };
  const std::vector<std::pair<std::string, std::string>> files = {
      {file_with("{" + one("F32", "[1000000000000]", "[0,4000000000000]") + "}", 4),
       "is cut short"},
      {file_with("{" + one("F32", "[4294967296,4294967296]", "[0,0]") + "}", 0), "too large"},
      {file_with("{" + one("F32", "[2]", "[0,4]") + "}", 4), "offsets do not fit"},
      {file_with("{" + one("F32", "[-1]", "[0,4]") + "}", 4), "without a valid"},
      {file_with("{" + one("F4", "[2]", "[0,1]") + "}", 1), "type F4"},
      {file_with("{" + one("I16", "[2]", "[0,8]") + "}", 8), "offsets do not fit I16[2]"},
      {file_with("{" + one("U64", "[]", "[0,8]") + "}", 7) + '\x80', "int64 cannot hold"},
      {file_with("{" + one("BOOL", "[2]", "[0,2]") + "}", 2), "other than 0 and 1"},
      {file_with("{" + one("U8", "[2]", "[0,2]") + "}", 3), "belong to no tensor"},
      {file_with("{" + one("U8", "[2]", "[0,2]") +
                     R"(,"b":{"dtype":"U8","shape":[2],"data_offsets":[1,3]}})",
                 3),
       "overlaps"},
      {file_with("{" + one("U8", "[2]", "[0,2]") + "," + one("U8", "[1,2]", "[0,2]") + "}", 2),
       "twice"},
      {file_with("{" + one("U8", "[1" + std::string(5'000'000, ',') + "]", "[0,2]") + "}", 2),
       "too many entries"},
      {file_with(std::string(100'000, '['), 0), "not a JSON table"},
      {file_with(R"({"__metadata__":{"spool.format":"2"}})", 0), "newer Spool"},
      {file_with(R"({"__metadata__":{"n":2}})", 0), "not a string"},
      {file_with(R"({"__metadata__":{"n":"1","n":"2"}})", 0), "twice"},
      {file_with(std::string("{}\0more", 7), 0), "not a JSON table"},
      {std::string("PK\x03\x04\0\0\x08\x08", 8), "is cut short"},
      {"<!DOCTYPE html>", "not a safetensors file"}};
  for (const auto& file : files) {
    write_file(path, file.first);
    REFUSES(FileError, file.second, io::load(path));
  }
  REFUSES(FileError, "No such file", io::load(dir / "missing"));
  REFUSES(FileError, "is a folder", io::load(dir / ""));
}

TEST_CASE("a save that fails leaves the old file, and nothing else") {
  const TempDir dir;
  const std::string path = dir / "model";
  io::save(path, {{"w", ones({2})}});
  REFUSES(ValueError, "is undefined", io::save(path, {{"w", Tensor()}}));
  REFUSES(ValueError, "UTF-8", io::save(path, {{"\xff", ones({1})}}));
  REFUSES(ValueError, "reserved", io::save(path, {}, {.metadata = {{"spool.format", "9"}}}));
  REFUSES(FileError, "create its folder", io::save(path + "s/model", {}));

  // A limit on file sizes stands in for a disk that fills midway.
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {1 << 20, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  REFUSES(FileError, "cannot be written", io::save(path, {{"w", zeros({1 << 20})}}));
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);

  CHECK(reals(io::load(path).at("w")) == Reals{1, 1});
  CHECK(dir.file_count() == 1);
}

TEST_CASE("a program that is killed at any moment of saving leaves a whole file") {
  const Threads one(1);
  const TempDir dir;
  const std::string path = dir / "modèle";
  const std::array<StateDict, 2> states = {StateDict{{"w", zeros({1 << 18})}},
                                           StateDict{{"w", ones({1 << 18})}}};
  io::save(path, states[0]);
  for (int round = 0; round < 30; ++round) {
    const pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
      for (std::size_t i = 0;; ++i) io::save(path, states.at(i % 2));
    }
    usleep(1000 + (round * 700));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    const Tensor w = io::load(path).at("w");
    CHECK(amin(w).item<double>() == amax(w).item<double>());
  }
  CHECK(dir.file_count() > 1);  // Some were killed half-way.
}

TEST_CASE("saving through a link replaces what it points to") {
  const TempDir dir;
  io::save(dir / "real", {});
  REQUIRE(symlink("real", (dir / "link").c_str()) == 0);
  io::save(dir / "link", {{"w", ones({})}});
  CHECK(io::load(dir / "real").size() == 1);
}

TEST_SUITE_END();
