#pragma once

#include <functional>
#include <utility>

namespace brickcache {

/// The move-only owner of a C library's handle: a CUDA stream, an allocation, a registration.
template <class T>
class Handle {
 public:
  Handle() = default;
  Handle(T value, std::function<void(T)> destroy) : value_(value), destroy_(std::move(destroy)) {}
  Handle(Handle&& other) noexcept : value_(other.value_), destroy_(std::exchange(other.destroy_, nullptr)) {}
  Handle& operator=(Handle&& other) noexcept {
    Handle taken(std::move(other));
    std::swap(value_, taken.value_);
    destroy_.swap(taken.destroy_);
    return *this;
  }
  ~Handle() {
    if (destroy_) destroy_(value_);
  }

  T get() const { return value_; }

 private:
  T value_{};
  std::function<void(T)> destroy_;
};

}  // namespace brickcache
