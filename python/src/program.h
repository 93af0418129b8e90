// A compiled graph, whose inputs and outputs are arrays that come with each run.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "arrays.h"
#include "keyway/graph.h"

namespace keyway::python {

// A tensor that each run binds.
struct Port {
  kw_value value;
  kw_tensor tensor;
  Access access;
  std::string name;
};

class Program {
 public:
  // Owns `program`. Results are at least of `kind`. `borrowed` holds the arrays behind the leaves.
  Program(Host host, kw_program* program, std::vector<Port> inputs, std::vector<Port> outputs,
          Kind kind, kw_device device, nb::object borrowed);

  nb::list Run(const nb::iterable& inputs, nb::handle outputs);
  nb::str Describe(const char* format) const;

 private:
  const Host host_;
  const nb::object borrowed_;
  const std::unique_ptr<kw_program, decltype(&kw_program_destroy)> program_;
  const std::vector<Port> inputs_, outputs_;
  const Kind kind_;
  const kw_device device_;
  std::mutex running_;
};

}  // namespace keyway::python
