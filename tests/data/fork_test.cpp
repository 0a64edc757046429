#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <mutex>
#include <thread>

#include "support.hpp"

TEST_SUITE_BEGIN("data");

namespace {

/// Its workers nearly always hold a lock.
struct Locking {
  [[nodiscard]] static int size() { return 12; }
  Tensor operator[](int i) const {
    const std::scoped_lock lock(mutex);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return i + rand({1});
  }
  mutable std::mutex mutex;
};

Reals take(data::DataLoader<Tensor>& loader, std::size_t count) {
  Tensors batches(count);
  for (Tensor& batch : batches) batch = loader.next();
  return reals(flat(batches));
}

/// Whether `work` returns true in a forked child, and in time.
bool holds_in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    try {
      _exit(work() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

TEST_CASE("a forked child goes on with its parent's loader, or destroys it") {
  const Threads one(1);
  const Locking source;
  for (const std::size_t taken : {1, 4, 6}) {
    data::DataLoaderOptions options = {.batch_size = 2, .shuffle = true, .seed = 1};
    data::DataLoader plain(std::cref(source), options);
    take(plain, taken);
    const Reals expected = take(plain, 9);

    options.num_workers = 3;
    auto loader = std::make_unique<data::DataLoader<Tensor>>(std::cref(source), options);
    take(*loader, taken);
    const auto destroy = [&] {
      loader.reset();
      return true;
    };
    const auto go_on = [&] { return take(*loader, 9) == expected && destroy(); };
    CHECK(holds_in_child(go_on));
    CHECK(holds_in_child(destroy));
    CHECK(holds_in_child([&] { return holds_in_child(go_on) && go_on(); }));
    CHECK(go_on());
  }
}

TEST_CASE("a source may fork on several workers at once") {
  struct Forking {
    [[nodiscard]] static int size() { return 6; }
    bool operator[](int /*i*/) const {
      return holds_in_child([] { return true; });
    }
  };
  for (const Tensor& held : data::DataLoader(Forking(), {.num_workers = 3}))
    CHECK(held.item<bool>());
}

TEST_SUITE_END();
