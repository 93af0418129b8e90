#include "evidence/report.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "contract/call_text.h"
#include "evidence/plot.h"

namespace keyway::host {
namespace {

constexpr size_t kColours = 6;
constexpr double kGiga = 1e9, kMebi = 0x1p20;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Keyway benchmarks</title>
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin: 2.5rem 0 0.25rem; text-transform: capitalize; }
svg { width: 100%; max-width: 760px; font-size: 12px; fill: currentColor; }
.grid { stroke: #8884; }
.roof { fill: none; stroke: #888; stroke-width: 2; }
circle { fill: currentColor; opacity: 0.8; }
.s0 { color: #2b7bd4; } .s1 { color: #e06c00; } .s2 { color: #1a9e72; }
.s3 { color: #c558a0; } .s4 { color: #b09500; } .s5 { color: #888; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: 13px; }
th, td { padding: 0.15rem 0.6rem; text-align: left; white-space: nowrap; }
th:nth-child(n+4), td:nth-child(n+4) { text-align: right; font-variant-numeric: tabular-nums; }
tbody { border-top: 1px solid #8884; }
</style>
<h1>Keyway benchmarks</h1>
)";

// "1.25 ms"
std::string FormatSeconds(double seconds) {
  for (const auto& [unit, name] : {std::pair{1e-9, "ns"}, {1e-6, "us"}, {1e-3, "ms"}}) {
    if (seconds < 999.5 * unit) return fmt::format("{:.3g} {}", seconds / unit, name);
  }
  return fmt::format("{:.2f} s", seconds);
}

// The roofs are the CPU's, and a run on an accelerator measures none of them.
bool HasRoofs(const Roofline& roofline) { return !roofline.bandwidths().empty(); }

class Page {
 public:
  Page(Roofline& roofline, const DTypes& dtypes) : roofline_(roofline), dtypes_(dtypes) {}

  std::string Section(std::string_view title, std::span<const Benchmark* const> benchmarks) {
    Plot computing{"FLOP per byte", "GFLOP/s"}, moving{"MiB moved", "GB/s"};
    std::map<std::string, size_t> legend;
    std::string rows;
    for (const Benchmark* benchmark : benchmarks) {
      const Work& work = benchmark->work;
      for (const Benchmark::Entry& entry : benchmark->entries) {
        const size_t series = legend[entry.kernel->provider->name] =
            SeriesOf(*entry.kernel->provider);
        const std::string tooltip =
            fmt::format("{}, {}: {}", entry.kernel->Name(), benchmark->workload.name,
                        FormatSeconds(entry.seconds));
        if (work.bytes <= 0) continue;
        // An op with no arithmetic has no place on a roofline.
        if (work.flops > 0) {
          computing.marks.push_back(
              {{work.flops / work.bytes, work.flops / entry.seconds / kGiga}, series, tooltip});
        } else {
          moving.marks.push_back(
              {{work.bytes / kMebi, work.bytes / entry.seconds / kGiga}, series, tooltip});
        }
      }
      rows += Rows(*benchmark);
    }

    std::string html = fmt::format("<h2>{}</h2>\n<p>", EscapeHtml(title));
    for (const auto& [provider, series] : legend) {
      html += fmt::format(R"(<span class="s{}">&#9679;</span> {} &nbsp; )", series,
                          EscapeHtml(provider));
    }
    html += "</p>\n";
    if (!computing.marks.empty()) html += WithRoofs(std::move(computing)).Svg();
    if (!moving.marks.empty()) html += WithBandwidths(std::move(moving)).Svg();
    return html +
           R"(<div class="scroll"><table><thead><tr><th>Op<th>Workload<th>Kernel<th>Time<th>GB/s<th>GFLOP/s<th>Roofline</thead>)" +
           rows + "</table></div>\n";
  }

 private:
  // The reference is grey.
  size_t SeriesOf(const Provider& provider) {
    if (provider.is_reference()) return kColours - 1;
    return series_.try_emplace(&provider, series_.size() % (kColours - 1)).first->second;
  }

  std::string Rows(const Benchmark& benchmark) {
    const Call& call = benchmark.workload.call;
    std::string rows = "\n<tbody>";
    for (const Benchmark::Entry& entry : benchmark.entries) {
      const bool first = &entry == benchmark.entries.data();
      rows += fmt::format(
          R"(<tr><td>{}<td title="{}">{}<td><span class="s{}">&#9679;</span> {}<td>{}<td>{:.1f}<td>{:.1f}<td>{:.0f}%)",
          first ? EscapeHtml(call.op->name) : "", EscapeHtml(FormatCall(call, dtypes_)),
          first ? EscapeHtml(benchmark.workload.name) : "", SeriesOf(*entry.kernel->provider),
          EscapeHtml(entry.kernel->Name()), FormatSeconds(entry.seconds),
          benchmark.work.bytes / entry.seconds / kGiga,
          benchmark.work.flops / entry.seconds / kGiga, 100 * entry.share);
    }
    return rows + "</tbody>";
  }

  // One roof for the smallest working set that was measured, and one for the largest.
  Plot WithRoofs(Plot plot) {
    if (!HasRoofs(roofline_)) return plot;
    const double peak = roofline_.FlopsPerSecond() / kGiga;
    const auto& bandwidths = roofline_.bandwidths();
    double left = peak / (bandwidths.begin()->second / kGiga) / 2,
           right = peak / (bandwidths.rbegin()->second / kGiga) * 2;
    for (const Plot::Mark& mark : plot.marks) {
      left = std::min(left, mark.at.x);
      right = std::max(right, mark.at.x);
    }
    left = std::pow(10, std::floor(std::log10(left)));
    right = std::pow(10, std::ceil(std::log10(right)));
    for (const auto& [size, bandwidth] : std::map{*bandwidths.begin(), *bandwidths.rbegin()}) {
      const double rate = bandwidth / kGiga;
      plot.lines.push_back({{{left, left * rate}, {peak / rate, peak}, {right, peak}},
                            fmt::format("{:.0f} GB/s in {:.3g} MiB", rate, size / kMebi)});
    }
    return plot;
  }

  Plot WithBandwidths(Plot plot) const {
    if (!HasRoofs(roofline_)) return plot;
    Plot::Line& roof = plot.lines.emplace_back(Plot::Line{{}, "measured bandwidth"});
    for (const auto& [size, bandwidth] : roofline_.bandwidths())
      roof.points.push_back({size / kMebi, bandwidth / kGiga});
    return plot;
  }

  Roofline& roofline_;
  const DTypes& dtypes_;
  std::map<const Provider*, size_t> series_;
};

}  // namespace

std::string HtmlReport(std::span<const Benchmark> benchmarks, Roofline& roofline,
                       const DTypes& dtypes, int threads) {
  std::map<std::string, std::vector<const Benchmark*>> classes;
  for (const Benchmark& benchmark : benchmarks) {
    if (!benchmark.entries.empty())
      classes[benchmark.workload.call.op->kernel_class].push_back(&benchmark);
  }
  std::string html = fmt::format("{}<p>", kHead);
  if (HasRoofs(roofline)) {
    html += fmt::format("Threads: {}. Measured peak: {:.0f} GFLOP/s in f32. ", threads,
                        roofline.FlopsPerSecond() / kGiga);
  }
  html +=
      "Each time is the best of an interleaved run. <i>Roofline</i> is the time that the peak, or "
      "the bandwidth at the workload's own size, would allow, as a share of the time taken.</p>\n";
  Page page(roofline, dtypes);
  for (const auto& [name, members] : classes) html += page.Section(name, members);
  return html + "</html>\n";
}

}  // namespace keyway::host
