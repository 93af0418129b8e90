#include "cli/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <limits>

#include "core/text.h"
#include "dispatch/reports.h"

namespace keyway::cli {
namespace {

constexpr size_t kGap = 2;
// A longer cell runs over, so that one long name does not pad every other row to its length.
constexpr size_t kWidest = 256;

struct Column {
  size_t index;
  size_t width = 0;
  bool numeric = true;
};

size_t WindowWidth() {
  winsize window{};
  const bool known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
  return known ? window.ws_col : std::numeric_limits<size_t>::max();
}

// Breaks `text` at spaces, for a column that starts at `margin`.
std::string Wrap(std::string_view text, size_t margin) {
  constexpr size_t kNarrowest = 24;
  const size_t window = WindowWidth();
  if (margin + text.size() <= window || margin + kNarrowest > window) return std::string(text);
  std::string wrapped;
  size_t position = margin;
  for (const std::string_view word : host::Split(text, " \n")) {
    if (position > margin) {
      const bool fits = position + 1 + word.size() <= window;
      wrapped += fits ? " " : '\n' + std::string(margin, ' ');
      position = fits ? position + 1 : margin;
    }
    wrapped += word;
    position += word.size();
  }
  return wrapped;
}

std::string_view Cell(const Table::Row& row, size_t index) {
  return index < row.size() ? row[index] : std::string_view();
}

// A number, with or without a unit after it, or a dash in its place.
bool LooksNumeric(std::string_view cell) {
  if (cell.empty() || cell == "-") return true;
  return host::ParseNumber<double>(cell.substr(0, cell.find_first_of(" %x"))).has_value();
}

}  // namespace

void WriteLine(std::FILE* stream, std::string_view text) {
  std::string line;
  for (const unsigned char c : text) {
    if (std::iscntrl(c) != 0 && c != '\n' && c != '\t') {
      line += fmt::format("\\x{:02x}", c);
    } else {
      line += static_cast<char>(c);
    }
  }
  line += '\n';
  // Keeps the two streams in order when they go to one file.
  if (stream != stdout) std::fflush(stdout);
  std::fputs(line.c_str(), stream);
}

void PrintJson(const host::Json& json) { std::puts(host::Dump(json, 2).c_str()); }

std::string ShellWord(std::string_view text) {
  const auto plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) ||
           std::string_view("_-+./,=").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string Count(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string KeyText(std::vector<std::string> dtypes) {
  std::ranges::replace(dtypes, "none", "-");
  return host::Join(dtypes, " ");
}

Table::Table(Row headings, std::string indent)
    : headings_(std::move(headings)), indent_(std::move(indent)) {}

void Table::Add(Row row) { rows_.push_back(std::move(row)); }

void Table::Print() const {
  std::vector<Column> columns;
  for (const Row& row : rows_) {
    while (columns.size() < row.size()) columns.push_back({columns.size()});
    for (size_t i = 0; i < row.size(); ++i) {
      columns[i].width = std::max(columns[i].width, std::min(row[i].size(), kWidest));
      columns[i].numeric = columns[i].numeric && LooksNumeric(row[i]);
    }
  }
  std::erase_if(columns, [](const Column& column) { return column.width == 0; });
  for (Column& column : columns) {
    column.width = std::max(column.width, Cell(headings_, column.index).size());
  }

  const auto print = [&](const Row& row) {
    std::string line = indent_;
    for (const Column& column : columns) {
      const std::string_view cell = Cell(row, column.index);
      if (column.numeric) {
        line += fmt::format("{:>{}}{:{}}", cell, column.width, "", kGap);
      } else if (&column == &columns.back()) {
        line += Wrap(cell, line.size());
      } else {
        line += fmt::format("{:{}}{:{}}", cell, column.width, "", kGap);
      }
    }
    line.erase(line.find_last_not_of(' ') + 1);
    WriteLine(stdout, line);
  };
  if (!headings_.empty() && !rows_.empty()) print(headings_);
  std::ranges::for_each(rows_, print);
}

}  // namespace keyway::cli
