#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "spool/nn/module.hpp"

#pragma GCC visibility push(default)
namespace spool::detail {

/// A container in the braces of another of its type, which C++ would otherwise read as a move.
template <class Container>
struct Nested {
  template <std::same_as<Container> Same>
  Nested(Same&& inner) : inner(&inner) {}  // NOLINT: it takes only an rvalue, and moves it later.

  Container* inner;
};

}  // namespace spool::detail

namespace spool::nn {

/// Children named 0, 1, ...: the part that `ModuleList` and `Sequential` share.
class NumberedModules {
 public:
  /// Iterates over the children as layers.
  class Iterator {
   public:
    /// At child `index`.
    Iterator(const NumberedModules& list, std::size_t index) : list_(&list), index_(index) {}
    /// The child.
    Layer& operator*() const { return (*list_)[detail::Subscript(index_, Location::unknown())]; }
    /// Goes to the next.
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    /// Whether both are at one place.
    bool operator==(const Iterator&) const = default;

   private:
    const NumberedModules* list_;
    std::size_t index_;
  };

  /// The number of children.
  [[nodiscard]] std::size_t size() const;

  /// One child, as its own type. A negative index counts from the end.
  template <std::derived_from<Module> M>
  [[nodiscard]] M& at(detail::Subscript index) const {
    auto* found = dynamic_cast<M*>(&item(index));
    if (found == nullptr) refuse_type(index, typeid(M));
    return *found;
  }

  /// One child, as a `Layer`.
  [[nodiscard]] Layer& operator[](detail::Subscript index) const { return at<Layer>(index); }

  /// The first child.
  [[nodiscard]] Iterator begin() const { return {*this, 0}; }
  /// Past the last child.
  [[nodiscard]] Iterator end() const { return {*this, size()}; }

 private:
  friend class ModuleList;
  friend class Sequential;

  template <class M>
  M& enlist(M& module) {
    add_item(module);
    return module;
  }
  void add_item(Module& module);
  [[nodiscard]] Module& item(detail::Subscript index) const;
  [[noreturn]] void refuse_type(detail::Subscript index, const std::type_info& wanted) const;

  mutable detail::Lock items_lock_;
  std::vector<Module*> items_;
};

/// Modules of any types, named 0, 1, ... Reach one with `list[i]` or `list.at<Type>(i)`.
class ModuleList : public Module, public NumberedModules {
 public:
  /// Holds `modules`, in order.
  template <std::derived_from<Module>... M>
  explicit ModuleList(M... modules) {
    (append(std::move(modules)), ...);
  }
  /// In braces, even a single `ModuleList` becomes a child, unless the compiler is clang.
  explicit ModuleList(std::initializer_list<detail::Nested<ModuleList>> modules) {
    for (const auto& nested : modules) append(std::move(*nested.inner));
  }

  /// Adds a module at the end.
  template <std::derived_from<Module> M>
  M& append(M module) {
    return enlist(child(std::to_string(size()), std::move(module)));
  }
};

/// Layers named 0, 1, ..., each of which is given the output of the one before.
class Sequential : public Layer, public NumberedModules {
 public:
  /// Holds `layers`, in order.
  template <std::derived_from<Layer>... L>
  explicit Sequential(L... layers) {
    (append(std::move(layers)), ...);
  }
  /// In braces, even a single `Sequential` becomes a child, unless the compiler is clang.
  explicit Sequential(std::initializer_list<detail::Nested<Sequential>> layers) {
    for (const auto& nested : layers) append(std::move(*nested.inner));
  }

  /// Adds a layer at the end.
  template <std::derived_from<Layer> L>
  L& append(L layer) {
    return enlist(child(std::to_string(size()), std::move(layer)));
  }

  /// Passes `input` through each layer in turn.
  Tensor forward(Tensor input) const override;
};

}  // namespace spool::nn
#pragma GCC visibility pop
