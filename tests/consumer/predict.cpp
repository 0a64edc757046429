// Uses the model that the installed segment trained.

#include <spool/segment.hpp>
#include <spool/spool.hpp>

int main(int argc, char** argv) {
  using namespace spool;
  if (argc != 2) return 2;
  const segment::Predictor predictor(argv[1]);
  const Tensor mask = predictor.predict(randint(0, 256, {3, 20, 30}, {DType::uint8})).mask.values;
  return mask.shape() == Shape(20, 30) && all(mask == 0 || mask == 255).item<bool>() ? 0 : 1;
}
