#include "spool/detail/call.hpp"

namespace spool::detail {
namespace {

constexpr Origin nowhere;
thread_local const Origin* current = &nowhere;

}  // namespace

Call::Call(const Origin& origin) : origin_(origin), outer_(current) { current = &origin_; }

Call::Call(const char* op, Location where) : Call(*current) {
  if (where.known()) {
    origin_.where = where;
    origin_.in_backward = false;
  }
  if (where.known() || origin_.op == nullptr) origin_.op = op;
}

Call::Call(const Ref<ModulePath>& module, const std::type_info& type, Location where)
    : Call(*current) {
  if (where.known()) origin_.where = where;
  origin_.op = nullptr;
  origin_.module = &module;
  origin_.module_type = &type;
}

Call::~Call() { current = outer_; }

const Origin& Call::innermost() { return *current; }

}  // namespace spool::detail
