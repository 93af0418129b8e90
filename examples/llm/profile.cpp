#include "profile.h"

#include <fmt/core.h>

namespace llm {

void Profile::Run(keyway::Program& program, const keyway::Device& device, std::string_view phase) {
  Totals& totals = phases_[phase];
  Clock::time_point start = Clock::now();
  program.Run([&](const kw_step& step) {
    device.Synchronize();
    const Seconds time = Clock::now() - start;
    Total& total = totals[{step.op, step.kernel}];
    total.calls += 1;
    total.time += time;
    start = Clock::now();
    return true;
  });
}

std::string Profile::Report() const {
  std::string report;
  for (const auto& [phase, totals] : phases_) {
    std::multimap<Seconds, const Totals::value_type*, std::greater<>> dearest;
    Seconds all{};
    for (const Totals::value_type& entry : totals) {
      dearest.emplace(entry.second.time, &entry);
      all += entry.second.time;
    }
    report += fmt::format("\n{:<14} {:<28} {:>8} {:>10} {:>6}\n", phase, "kernel", "calls", "ms",
                          "share");
    for (const auto& [time, entry] : dearest) {
      const auto& [op, kernel] = entry->first;
      report +=
          fmt::format("{:<14} {:<28} {:>8} {:>10.2f} {:>5.1f}%{}\n", op, kernel,
                      entry->second.calls, 1e3 * time.count(), 100 * time / all,
                      kernel.starts_with("reference:") ? "  slow: no other kernel serves" : "");
    }
  }
  return report;
}

}  // namespace llm
