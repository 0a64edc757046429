// Reads what first_program saved, and takes its filters through a PNG file.

#include <spool/spool.hpp>
#include <spool/vision.hpp>

int main() {
  using namespace spool;
  const Tensor filters = io::load("net.safetensors").at("conv.weight");
  const Tensor signs = (filters > 0).to(DType::uint8).reshape({16, 27});
  vision::write_png("signs.png", signs);
  return all(vision::read_image("signs.png") == signs).item<bool>() ? 0 : 1;
}
