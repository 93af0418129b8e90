// What the command prints: results on stdout, and all else on stderr. Text may come from a
// stranger's file, so control characters other than newlines and tabs are shown as escapes.
#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace keyway::cli {

void WriteLine(std::FILE* stream, std::string_view text);

// A line on stdout.
template <class... Args>
void Print(fmt::format_string<Args...> format, Args&&... args) {
  WriteLine(stdout, fmt::vformat(format, fmt::make_format_args(args...)));
}

// A line on stderr.
template <class... Args>
void Note(fmt::format_string<Args...> format, Args&&... args) {
  WriteLine(stderr, fmt::vformat(format, fmt::make_format_args(args...)));
}

void PrintJson(const nlohmann::ordered_json& json);

// One word to a POSIX shell.
std::string ShellWord(std::string_view text);

// "1 kernel", "2 kernels"
std::string Count(size_t count, std::string_view noun);

// A key's dtypes, with a dash for an absent operand: "f32 - f32".
std::string KeyText(std::vector<std::string> dtypes);

// Aligned columns. A column with no text is left out, and one that holds only numbers is aligned to
// the right. In a terminal, the last column wraps to the window.
class Table {
 public:
  using Row = std::vector<std::string>;

  // With no headings, the table has no first row. Every line starts with `indent`.
  explicit Table(Row headings = {}, std::string indent = {});

  void Add(Row row);
  void Print() const;

 private:
  Row headings_;
  std::string indent_;
  std::vector<Row> rows_;
};

}  // namespace keyway::cli
