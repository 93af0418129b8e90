// Time by op and kernel, from a program's run observer.
#pragma once

#include <chrono>
#include <map>
#include <string>

#include "keyway/device.hpp"
#include "keyway/graph.hpp"

namespace llm {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

class Profile {
 public:
  // Runs the program, and counts its steps under `phase`. It waits for the device after each.
  void Run(keyway::Program& program, const keyway::Device& device, std::string_view phase);

  // A table for each phase, the dearest kernel first.
  std::string Report() const;

 private:
  struct Total {
    int64_t calls = 0;
    Seconds time{};
  };
  // By op and kernel.
  using Totals = std::map<std::pair<std::string, std::string>, Total>;

  std::map<std::string_view, Totals, std::greater<>> phases_;
};

}  // namespace llm
