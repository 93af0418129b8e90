// A kernel's view of its call.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <type_traits>

#include "keyway/provider.h"

namespace kw {

// An operand. It tests false if it is absent. Negative axes count from the end.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(const kw_tensor* raw) : raw_(raw) {}

  explicit operator bool() const { return raw_ != nullptr; }
  const kw_tensor* raw() const { return raw_; }

  kw_dtype dtype() const { return raw_->dtype; }
  int rank() const { return raw_->rank; }
  int64_t numel() const { return kw_numel(raw_); }
  std::span<const int64_t> dims() const { return {raw_->dims, static_cast<size_t>(raw_->rank)}; }
  int axis(int64_t axis) const { return static_cast<int>(axis < 0 ? axis + rank() : axis); }
  int64_t dim(int64_t i) const { return raw_->dims[axis(i)]; }
  // In bytes.
  int64_t stride(int64_t i) const { return raw_->strides[axis(i)]; }
  uint64_t packing() const { return raw_->packing; }

  // Null if the operand is absent.
  template <class T = std::byte>
  T* data() const {
    return raw_ ? static_cast<T*>(raw_->data) : nullptr;
  }

  // All elements of a contiguous tensor.
  template <class T>
  std::span<T> elements() const {
    return {data<T>(), static_cast<size_t>(numel())};
  }

  // The element at a leading index; axes that are left out are at zero.
  template <class T = std::byte, class... Index>
  T* at(Index... index) const {
    std::byte* place = data();
    [[maybe_unused]] int i = 0;
    ((place += static_cast<int64_t>(index) * raw_->strides[i++]), ...);
    return reinterpret_cast<T*>(place);
  }

 private:
  const kw_tensor* raw_ = nullptr;
};

// An attribute. It tests false if it is optional and was not given.
class Attr {
 public:
  explicit Attr(const kw_attr* raw) : raw_(raw) {}

  explicit operator bool() const { return raw_->kind != KW_ATTR_UNSET; }
  bool is_integer() const { return raw_->kind == KW_ATTR_INT; }

  int64_t integer() const { return raw_->integer; }
  double real() const { return raw_->real; }
  bool flag() const { return raw_->integer != 0; }
  std::span<const int64_t> ints() const { return {raw_->list, raw_->count}; }

  // `Enum` lists the choices in the contract's order.
  template <class Enum>
  Enum choice() const {
    return static_cast<Enum>(raw_->integer);
  }

 private:
  const kw_attr* raw_;
};

class Call {
 public:
  explicit Call(const kw_call* raw) : raw_(raw) {}

  const kw_call* raw() const { return raw_; }

  int input_count() const { return static_cast<int>(raw_->input_count); }
  Tensor input(int i) const { return Tensor(raw_->inputs[i]); }
  Tensor output(int i = 0) const { return Tensor(raw_->outputs[i]); }
  Attr attr(int i) const { return Attr(raw_->attrs[i]); }

  int threads() const { return raw_->services->threads; }
  bool cancelled() const { return raw_->services->cancelled(raw_->services) != 0; }

  // Runs task(index, worker) for each index below `count`, on the host's threads. If tasks throw,
  // one of their exceptions is thrown here once all have ended.
  template <class Task>
  void ForEach(int64_t count, const Task& task) const {
    if (count == 1) return task(int64_t{0}, 0);
#if __cpp_exceptions
    std::atomic<bool> failed = false;
    std::exception_ptr thrown;
    ParallelFor(count, [&](int64_t index, int worker) {
      try {
        task(index, worker);
      } catch (...) {
        if (!failed.exchange(true)) thrown = std::current_exception();
      }
    });
    if (thrown) std::rethrow_exception(thrown);
#else
    ParallelFor(count, task);
#endif
  }

  // Runs task(begin, end, worker) over [0, count) in ranges of `grain`. The ranges do not depend on
  // the number of threads, so neither do results.
  template <class Task>
  void ForRanges(int64_t count, int64_t grain, const Task& task) const {
    if (count <= 0) return;
    ForEach(count <= grain ? 1 : (count - 1) / grain + 1, [&](int64_t index, int worker) {
      task(index * grain, index * grain + std::min(grain, count - index * grain), worker);
    });
  }

  // Says why the call failed, in the manner of printf, and returns `status`. Not for use in tasks.
  __attribute__((format(printf, 3, 4))) kw_status Fail(kw_status status, const char* format,
                                                       ...) const {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw_->message, KW_MESSAGE_SIZE, format, arguments);
    va_end(arguments);
    return status;
  }

 private:
  template <class Task>
  void ParallelFor(int64_t count, const Task& task) const {
    raw_->services->parallel_for(
        raw_->services, count,
        [](void* context, int64_t index, int32_t worker) {
          (*static_cast<const Task*>(context))(index, worker);
        },
        const_cast<Task*>(&task));
  }

  const kw_call* raw_;
};

}  // namespace kw
