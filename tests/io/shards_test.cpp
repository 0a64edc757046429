// The files are from fixtures/make_files.py.

#include <filesystem>

#include "support.hpp"

TEST_SUITE_BEGIN("io");

namespace {

namespace fs = std::filesystem;

void check_whole(const StateDict& state) {
  CHECK(state.size() == 2);
  CHECK(reals(state.at("weight")) == Reals{1, 2});
  CHECK(reals(state.at("bias")) == Reals{3});
}

}  // namespace

TEST_CASE("a sharded checkpoint loads through its index") {
  const std::string index = fixture("sharded/model.safetensors.index.json");
  const StateDict state = io::load(index, {.device = accelerator()});
  check_whole(state);
  CHECK(state.at("bias").device() == accelerator());
  CHECK(io::load_metadata(index) == io::Metadata{{"total_size", "12"}});

  // In Hugging Face's cache, each name is a link to a file of another name in another folder.
  const TempDir dir;
  int count = 0;
  for (const auto& file : fs::directory_iterator(fixture("sharded"))) {
    const std::string blob = dir / fmt::format("blobs/{}", count++);
    fs::copy_file(file, blob);
    fs::create_symlink(blob, dir / ("snapshot/" + file.path().filename().string()));
  }
  check_whole(io::load(dir / "snapshot/model.safetensors.index.json"));

  write_file(dir / "snapshot/edited", "\xEF\xBB\xBF\r\n" + read_file(index));
  check_whole(io::load(dir / "snapshot/edited"));
}

TEST_CASE("a tensor file is not taken for an index, whatever its name and its first byte") {
  const TempDir dir;
  write_file(dir / "a.json", std::string("{\0\0\0\0\0\0\0{}", 10) + std::string('{' - 2, ' '));
  CHECK(io::load(dir / "a.json").empty());
}

TEST_CASE("an index that does not match its shards is refused") {
  const TempDir dir;
  io::save(dir / "m/one", {{"a", ones({})}, {"b", ones({})}});
  io::save(dir / "m/deep/two", {{"c", ones({})}});
  io::save(dir / "m/stale", {{"b", zeros({})}, {"c", zeros({})}});
  io::save(dir / "outside", {{"c", ones({})}});
  const auto load = [&](const std::string& map) {
    write_file(dir / "m/index", R"({"weight_map": {)" + map + "}}");
    return io::load(dir / "m/index");
  };
  const auto with_c_in = [&](const std::string& shard) {
    return load(R"("a": "one", "b": "./one", "c": ")" + shard + '"');
  };
  CHECK(with_c_in("deep/two").size() == 3);
  REFUSES(FileError, "lacks 1 of its 2 shards: " + dir / "m/three", with_c_in("three"));
  REFUSES(FileError, "tensor \"b\" twice", with_c_in("stale"));
  REFUSES(FileError, "tensor \"c\" that is not in", with_c_in("one"));
  REFUSES(FileError, "is not a safetensors file", with_c_in("index"));
  for (const std::string& name : std::vector<std::string>{"../outside", "deep/../../outside",
                                                          dir / "outside", "", "one\\u0000"})
    REFUSES(FileError, "not within its folder", with_c_in(name));
  REFUSES(FileError, "does not list the tensor \"b\"", load(R"("a": "one")"));
  REFUSES(FileError, "a name twice in its index", load(R"("a": "one", "a": "stale")"));
  REFUSES(FileError, "names no shard", load(R"("a": 1)"));
  REFUSES(FileError, "nor the whole JSON", load(R"("a": )"));
  write_file(dir / "config.json", R"({"hidden_size": 8})");
  REFUSES(FileError, "no table named weight_map", io::load(dir / "config.json"));

  write_file(dir / "huge", "{" + std::string(99, ' '));
  fs::resize_file(dir / "huge", std::uintmax_t{1} << 30);
  const MemoryCap cap(1 << 24);
  REFUSES(FileError, "too large for an index", io::load(dir / "huge"));
}

TEST_SUITE_END();
