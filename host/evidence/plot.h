// Scatter plots on logarithmic axes, as SVG for an HTML page.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace keyway::host {

// Safe between tags, and inside a quoted attribute.
std::string EscapeHtml(std::string_view text);

struct Plot {
  struct Point {
    double x, y;
  };
  struct Mark {
    Point at;
    // The page's style sheet colours the class "s0", "s1" and so on.
    size_t series;
    std::string tooltip;
  };
  struct Line {
    std::vector<Point> points;
    std::string label;
  };

  // The axes cover the marks and the lines. All coordinates are positive.
  std::string Svg() const;

  std::string x_title, y_title;
  std::vector<Mark> marks;
  std::vector<Line> lines;
};

}  // namespace keyway::host
