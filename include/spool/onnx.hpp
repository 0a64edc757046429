#pragma once

// Models in and out, as ONNX files. This is the optional component `spool::onnx`.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spool/detail/function.hpp"
#include "spool/error.hpp"
#include "spool/io.hpp"
#include "spool/nn/module.hpp"

namespace spool::detail {
struct OnnxModel;
}

#pragma GCC visibility push(default)
namespace spool::onnx {

/// A dim whose size the file leaves open.
struct DynamicDim {
  std::string name;  ///< Dims with one name have one size.
  std::int64_t dim;  ///< A negative one counts from the end.
  /// The input that has it. By default, every input that has so many dims.
  std::optional<std::size_t> input = std::nullopt;
};

/// The options of `save`.
struct SaveOptions {
  /// All other dims keep the sizes of the examples. With `{}`, all do.
  std::vector<DynamicDim> dynamic = {{"batch", 0}};
  /// By default "input", or with several "input_0" and so on.
  std::vector<std::string> input_names = {};
  /// By default "output", or with several "output_0" and so on.
  std::vector<std::string> output_names = {};
  io::Metadata metadata = {};  ///< Text to keep in the file.
};

/// An input or an output of a file.
struct Port {
  std::string name;  ///< Its name in the file.
  DType dtype;       ///< As the file declares it.
  /// With -1 for a size that is open. There is none if even the rank is.
  std::optional<Shape> shape;
  std::vector<std::string> dim_names = {};  ///< For each dim, its name, or nothing.
};

/// What an ONNX file computes. Its floating-point initialisers are its parameters.
class Model : public nn::LayerOf<Tensors(const Tensors&)> {
 public:
  /// The outputs for `inputs`, each in the file's order.
  [[nodiscard]] Tensors forward(const Tensors& inputs) const override;

  /// What it must be given.
  [[nodiscard]] const std::vector<Port>& inputs() const;
  /// What it returns.
  [[nodiscard]] const std::vector<Port>& outputs() const;
  /// The file's own text.
  [[nodiscard]] const io::Metadata& metadata() const;

 private:
  friend Model load(const std::string& path, const io::LoadOptions& options, Location where);

  explicit Model(detail::OnnxModel model);

  std::shared_ptr<const detail::OnnxModel> model_;
};

/// Reads a model. It throws `FileError` for a file that is damaged, and for one that needs what
/// Spool lacks, all of which it names. External data must be in the model's folder, or below it.
[[nodiscard]] Model load(const std::string& path, const io::LoadOptions& options = {},
                         Location where = Location::current());

}  // namespace spool::onnx

namespace spool::detail {
void save_onnx(const std::string& path, const ListToList& f, const Tensors& examples,
               const onnx::SaveOptions& options, Location where);
}

namespace spool::onnx {

/// Writes what a module or a function computes in evaluation mode. `f` takes the tensors as a list
/// or one by one, and returns a `Tensor` or `Tensors`. Only the shapes, dtypes and devices of
/// `examples` matter. If it fails, any file that was at `path` is still whole.
///
/// `f` is traced many times, with other sizes for the dynamic dims. It is refused if it reads a
/// value, uses a `custom_op`, or does with a size what the file cannot.
template <class F>
void save(const std::string& path, const F& f, const Tensors& examples,
          const SaveOptions& options = {}, Location where = Location::current()) {
  detail::save_onnx(
      path, [&f](const Tensors& x) { return detail::as_list(detail::call_with_list(f, x)); },
      examples, options, where);
}

/// With no options, a model that was loaded keeps its names, its dynamic dims and its metadata.
void save(const std::string& path, const Model& model, const Tensors& examples,
          Location where = Location::current());

}  // namespace spool::onnx
#pragma GCC visibility pop
