#pragma once

// The messages and tensors of an ONNX file, which may be damaged or may lie.

#include <google/protobuf/arena.h>

#include <map>
#include <string>

#include "io/file.hpp"
#include "onnx/schema.hpp"
#include "spool/tensor.hpp"

namespace spool::detail {

class ModelFile {
 public:
  explicit ModelFile(const std::string& path);

  [[nodiscard]] pb::ModelProto& model() const { return *model_; }
  /// The values of a tensor whose type Spool has, on the host. The message is emptied of them.
  Tensor take(pb::TensorProto& stored);

  [[noreturn]] void refuse(std::string_view problem, std::string fix = {}) const {
    file_.refuse(problem, std::move(fix));
  }

 private:
  Tensor read_external(const pb::TensorProto& stored, const Shape& shape, DType dtype);
  [[nodiscard]] std::string path_beside(const std::string& location) const;
  [[noreturn]] void refuse_tensor(const pb::TensorProto& stored, std::string_view problem) const;

  InputFile file_;
  google::protobuf::Arena arena_;
  pb::ModelProto* model_;
  std::map<std::string, std::uint64_t> bytes_read_;  ///< From each file of external data.
};

}  // namespace spool::detail
