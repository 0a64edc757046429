#include "cuda/library.hpp"

#include <dlfcn.h>

namespace spool::cuda {

Library::Library(const std::string& file, const std::string& folder) {
  constexpr int mode = RTLD_LAZY | RTLD_LOCAL;
  handle_ = dlopen(file.c_str(), mode);
  if (handle_ != nullptr) return;
  const char* reason = dlerror();
  const std::string first_problem = reason != nullptr ? reason : file + " is not installed";
  if (!folder.empty()) handle_ = dlopen((folder + "/" + file).c_str(), mode);
  if (handle_ == nullptr) problem_ = first_problem;
}

void* Library::find(const char* name) {
  if (handle_ == nullptr) return nullptr;
  void* function = dlsym(handle_, name);
  if (function == nullptr) problem_ = std::string("the installed version lacks ") + name;
  return function;
}

}  // namespace spool::cuda
