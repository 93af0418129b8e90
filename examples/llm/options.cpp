#include "options.h"

#include <getopt.h>

#include <charconv>
#include <functional>
#include <limits>

#include "fail.h"

namespace llm {
namespace {

using Setter = std::function<void(std::string_view value)>;

struct Flag {
  const char* name;
  const char* value;  // Its name in the help, or empty if the flag takes none.
  const char* help;
  Setter set;
};

template <class T>
Setter Number(T& field, std::type_identity_t<T> least,
              std::type_identity_t<T> most = std::numeric_limits<int32_t>::max()) {
  return [&field, least, most](std::string_view text) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), field);
    if (error != std::errc() || end != text.end() || !(field >= least && field <= most)) {
      Fail<UsageError>("takes a {}number from {} to {}", std::is_integral_v<T> ? "whole " : "",
                       least, most);
    }
  };
}

template <class T>
Setter OneOf(T& field, std::vector<std::pair<std::string_view, T>> choices) {
  return [&field, choices = std::move(choices)](std::string_view text) {
    std::string names;
    for (const auto& [name, value] : choices) {
      if (name == text) return void(field = value);
      names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
    }
    Fail<UsageError>("takes one of {}", names);
  };
}

Setter Text(std::optional<std::string>& field) {
  return [&field](std::string_view text) { field = text; };
}

Setter Switch(bool& field) {
  return [&field](std::string_view) { field = true; };
}

std::vector<Flag> FlagsOf(Options& o, bool& help) {
  constexpr int64_t kAny = std::numeric_limits<int64_t>::max();
  return {
      {"prompt", "TEXT", "continue this text", Text(o.prompt)},
      {"prompt-file", "FILE", "continue the text in this file", Text(o.prompt_file)},
      {"perplexity", "FILE", "score the text in this file", Text(o.perplexity)},
      {"bench", "", "time prefill and decode, on random tokens", Switch(o.bench)},

      {"tokens", "N", "the most tokens to generate (128)", Number(o.tokens, 0)},
      {"temperature", "T", "0 takes the likeliest token (0)",
       Number(o.sampling.temperature, 0, 100)},
      {"top-k", "N", "sample among this many tokens (40)", Number(o.sampling.top_k, 1)},
      {"top-p", "P", "and this share of their probability (0.95)", Number(o.sampling.top_p, 0, 1)},
      {"seed", "N", "for sampling (0)", Number(o.sampling.seed, 0, kAny)},
      {"ids", "", "print token ids in the place of text", Switch(o.ids)},
      {"tokenize", "", "only print the prompt's token ids", Switch(o.tokenize)},
      {"logits", "FILE", "write the prompt's logits, as raw f32", Text(o.logits)},
      {"window", "N", "tokens in each window of --perplexity (512)", Number(o.window, 3)},
      {"prefill", "N", "tokens in the prompt of --bench (512)", Number(o.prefill, 0)},
      {"depth", "N", "tokens in the cache when --bench starts (0)", Number(o.depth, 0)},
      {"repeat", "N", "runs, of which --bench reports the best (3)", Number(o.repeat, 1)},

      {"profile", "", "report time by op and kernel", Switch(o.profile)},
      {"batch", "N", "tokens that are prefilled together (256)", Number(o.session.batch, 1)},
      {"cache", "DTYPE", "the KV cache's: f16, bf16 or f32 (f32 for an f32 model, else f16)",
       OneOf<kw_dtype>(o.session.cache, {{"f16", KW_F16}, {"bf16", KW_BF16}, {"f32", KW_F32}})},
      {"device", "DEVICE", "run on this device, such as cuda (cpu)", Text(o.session.device)},
      {"threads", "N", "by default, one for each CPU", Number(o.threads, 1, 4096)},
      {"precision", "TIER", "exact, standard or fast (standard)",
       OneOf<int32_t>(o.precision, {{"exact", KW_PRECISION_EXACT},
                                    {"standard", KW_PRECISION_STANDARD},
                                    {"fast", KW_PRECISION_FAST}})},
      {"plugin-dir", "DIR", "look for packs here first",
       [&o](std::string_view dir) { o.plugin_dirs.emplace_back(dir); }},
      {"prefer", "PROVIDERS", "rank these first, as in mypack or glu=mypack", Text(o.prefer)},
      {"help", "", "print this", Switch(help)},
  };
}

void PrintHelp(const std::vector<Flag>& flags) {
  fmt::print(
      "Runs a language model of the llama or gpt2 architecture.\n\n"
      "usage: keyway-llm MODEL.gguf (--prompt TEXT | --prompt-file FILE | --perplexity FILE | "
      "--bench)\n\n");
  for (const Flag& flag : flags)
    fmt::print("  --{:<18} {}\n", fmt::format("{} {}", flag.name, flag.value), flag.help);
}

}  // namespace

std::optional<Options> ParseOptions(int argc, char** argv) {
  Options options;
  bool help = false;
  const std::vector<Flag> flags = FlagsOf(options, help);
  // Each has a code of its own, or getopt would take an ambiguous prefix for the first that fits.
  constexpr int kFirstCode = 256;
  std::vector<option> table;
  for (const Flag& flag : flags) {
    table.push_back({flag.name, *flag.value != '\0' ? required_argument : no_argument, nullptr,
                     kFirstCode + static_cast<int>(table.size())});
  }
  table.emplace_back();

  for (int code = 0; (code = getopt_long(argc, argv, ":h", table.data(), nullptr)) != -1;) {
    if (code == ':') Fail<UsageError>("{} needs a value", argv[optind - 1]);
    if (code == '?' && optopt > 0 && optopt < kFirstCode)
      Fail<UsageError>("-{} is not an option", static_cast<char>(optopt));
    if (code == '?') Fail<UsageError>("{} is not an option", argv[optind - 1]);
    const Flag& flag = code == 'h' ? flags.back() : flags[code - kFirstCode];
    try {
      flag.set(optarg != nullptr ? optarg : "");
    } catch (const UsageError& error) {
      Fail<UsageError>("--{} {}, and not \"{}\"", flag.name, error.what(), optarg);
    }
  }
  if (help) return PrintHelp(flags), std::nullopt;

  if (argc - optind != 1) Fail<UsageError>("name one model, and put a prompt in quotes");
  options.model = argv[optind];
  const int prompts = int{options.prompt.has_value()} + int{options.prompt_file.has_value()};
  if (prompts + int{options.perplexity.has_value()} + int{options.bench} != 1)
    Fail<UsageError>("give one of --prompt, --prompt-file, --perplexity and --bench");
  if (prompts == 0 && (options.tokenize || options.ids || options.logits))
    Fail<UsageError>("--tokenize, --ids and --logits need --prompt or --prompt-file");
  return options;
}

}  // namespace llm
