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

// The array behind a leaf, and where its data lay when the graph took it.
struct Loan {
  nb::object array;
  const void* data;
};
// Raises if PyTorch has since moved a tensor's storage, and so freed what the leaf points to.
void CheckLoans(const std::vector<Loan>& loans);

class Program {
 public:
  // Owns `program`. Results are at least of `kind`.
  Program(Host host, kw_program* program, std::vector<Port> inputs, std::vector<Port> outputs,
          Kind kind, kw_device device, std::vector<Loan> loans);

  nb::list Run(const nb::iterable& inputs, nb::handle outputs);
  nb::str Describe(const char* format) const;

 private:
  const Host host_;
  const std::vector<Loan> loans_;
  const std::unique_ptr<kw_program, decltype(&kw_program_destroy)> program_;
  const std::vector<Port> inputs_, outputs_;
  const Kind kind_;
  const kw_device device_;
  std::mutex running_;
};

}  // namespace keyway::python
