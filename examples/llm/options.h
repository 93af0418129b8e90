// The command line.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "sampler.h"
#include "session.h"

namespace llm {

// Wrong usage, as opposed to a failure.
struct UsageError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Options {
  std::string model;

  // What to do: one of these four.
  std::optional<std::string> prompt, prompt_file, perplexity;
  bool bench = false;

  int64_t tokens = 128;
  Sampling sampling;
  bool ids = false, tokenize = false;
  std::optional<std::string> logits;
  int64_t window = 512;
  int64_t prefill = 512, depth = 0, repeat = 3;

  SessionOptions session;
  bool profile = false;
  int64_t threads = 0;
  std::vector<std::string> plugin_dirs;
  int32_t precision = 0;
  std::optional<std::string> prefer;
};

// Nothing if it only had to print the help.
std::optional<Options> ParseOptions(int argc, char** argv);

}  // namespace llm
