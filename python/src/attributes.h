// Keyword arguments as a call's attributes.
#pragma once

#include <forward_list>
#include <string>
#include <vector>

#include "host.h"

namespace keyway::python {

class Attributes {
 public:
  Attributes() = default;
  Attributes(const char* op, const nb::dict& keywords) {
    for (const auto [name, value] : keywords) Add(op, name, value);
  }

  // None leaves the attribute unset.
  void Add(const char* op, nb::handle name, nb::handle value);

  uint32_t size() const { return pointers_.size(); }
  const kw_attr* const* data() const { return pointers_.data(); }

  // Appends bytes that differ between any two lists of attributes.
  void AppendTo(std::string& key) const;

 private:
  // An attribute, and what it points to.
  struct Entry {
    kw_attr abi;
    nb::object name, text;
    std::vector<int64_t> list;
  };

  std::forward_list<Entry> entries_;
  std::vector<const kw_attr*> pointers_;
};

// Appends the bytes of `count` values.
template <class T>
void AppendBytes(std::string& key, const T* values, size_t count = 1) {
  key.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

}  // namespace keyway::python
