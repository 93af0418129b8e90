#include "evidence/plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace keyway::host {
namespace {

constexpr double kWidth = 760, kHeight = 380;
constexpr double kLeft = 64, kRight = kWidth - 24, kTop = 20, kBottom = kHeight - 48;

// Whole powers of ten, laid between two positions on the page.
struct Axis {
  void Cover(double value) {
    low = std::min(low, std::floor(std::log10(value) + 1e-9));
    high = std::max({high, low + 1, std::ceil(std::log10(value) - 1e-9)});
  }
  double At(double value) const {
    return from + (to - from) * (std::log10(value) - low) / (high - low);
  }

  double from, to;
  double low = INFINITY, high = -INFINITY;
};

}  // namespace

std::string EscapeHtml(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    escaped += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return escaped;
}

std::string Plot::Svg() const {
  Axis x{kLeft, kRight}, y{kBottom, kTop};
  const auto cover = [&](const Point& point) {
    x.Cover(point.x);
    y.Cover(point.y);
  };
  for (const Mark& mark : marks) cover(mark.at);
  for (const Line& line : lines) std::for_each(line.points.begin(), line.points.end(), cover);

  std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{} by {}">)",
                                kWidth, kHeight, EscapeHtml(y_title), EscapeHtml(x_title));
  const auto text = [&](double at_x, double at_y, std::string_view anchor, std::string_view words) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", at_x, at_y,
                       anchor, EscapeHtml(words));
  };
  for (double power = x.low; power <= x.high; ++power) {
    const double tick = std::pow(10, power);
    svg += fmt::format(R"(<path class="grid" d="M{:.1f} {}V{}"/>)", x.At(tick), kTop, kBottom);
    text(x.At(tick), kBottom + 18, "middle", fmt::format("{:g}", tick));
  }
  for (double power = y.low; power <= y.high; ++power) {
    const double tick = std::pow(10, power);
    svg += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kLeft, y.At(tick), kRight);
    text(kLeft - 8, y.At(tick) + 4, "end", fmt::format("{:g}", tick));
  }
  text((kLeft + kRight) / 2, kHeight - 8, "middle", x_title);
  svg += R"svg(<g transform="rotate(-90)">)svg";
  text(-(kTop + kBottom) / 2, 14, "middle", y_title);
  svg += "</g>";

  for (const Line& line : lines) {
    svg += R"(<polyline class="roof" points=")";
    for (const Point& point : line.points)
      svg += fmt::format("{:.1f},{:.1f} ", x.At(point.x), y.At(point.y));
    svg += R"("/>)";
    text(x.At(line.points[0].x) + 6, y.At(line.points[0].y) + 14, "start", line.label);
  }
  for (const Mark& mark : marks) {
    svg += fmt::format(
        R"(<circle class="s{}" cx="{:.1f}" cy="{:.1f}" r="4.5"><title>{}</title></circle>)",
        mark.series, x.At(mark.at.x), y.At(mark.at.y), EscapeHtml(mark.tooltip));
  }
  return svg + "</svg>\n";
}

}  // namespace keyway::host
