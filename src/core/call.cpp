#include "spool/detail/call.hpp"
#include "core/timeline.hpp"

namespace spool::detail {
namespace {

constexpr Origin nowhere;
constinit thread_local const Origin* current = &nowhere;

}  // namespace

Call::Call(const Origin& origin) : origin_(origin), outer_(current) { current = &origin_; }

Call::Call(const char* op, Location where) : outer_(current) {
  const Origin& outer = *outer_;
  const bool is_own = where.known() || outer.op == nullptr;
  origin_.op = is_own ? op : outer.op;
  origin_.where = where.known() ? where : outer.where;
  origin_.module = outer.module;
  origin_.module_type = outer.module_type;
  origin_.in_backward = !where.known() && outer.in_backward;
  if (Timeline::current != nullptr && is_own) time(nullptr, false);
  current = &origin_;
}

Call::Call(const Ref<ModulePath>& module, const std::type_info& type, Location where)
    : Call(*current) {
  if (where.known()) origin_.where = where;
  origin_.op = nullptr;
  origin_.module = &module;
  origin_.module_type = &type;
  is_timed_ = Timeline::current != nullptr && Timeline::current->open(origin_, false);
}

Call::~Call() {
  current = outer_;
  if (is_timed_ && Timeline::current != nullptr) Timeline::current->close();
}

void Call::time(const char* op, bool is_rule) {
  if (Timeline::current == nullptr) return;
  Origin caller = origin_;
  if (op != nullptr) caller.op = op;
  is_timed_ = Timeline::current->open(caller, is_rule);
}

const Origin& Call::innermost() { return *current; }

}  // namespace spool::detail
