#include "commands.h"

#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>

#include "fail.h"
#include "text.h"

namespace llm {
namespace {

void Emit(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    Fail("cannot write the output: {}", std::strerror(errno));
}

// Less the newline with which editors end a file, and which would end a prompt's last sentence.
std::string ReadPassage(const std::string& path) {
  std::string text = ReadText(path);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// Feeds the prompt, and returns the logits of its last token.
std::vector<float> Prefill(Session& session, std::span<const Token> prompt,
                           const Options& options) {
  std::ofstream file;
  if (options.logits) file.open(*options.logits, std::ios::binary);
  std::vector<float> last;
  const int64_t first = options.logits ? 0 : std::ssize(prompt) - 1;
  session.Feed(prompt, first, [&](int64_t, Session::Logits logits) {
    last.assign(logits.begin(), logits.end());
    if (options.logits &&
        !file.write(reinterpret_cast<const char*>(logits.data()), logits.size_bytes()).flush())
      Fail("{}: cannot write it: {}; check the path", *options.logits, std::strerror(errno));
  });
  return last;
}

// -ln of the probability that the logits give to `token`.
double Surprise(const keyway::Host& host, Session::Logits logits, Token token) {
  float loss = 0;
  host.Run("softmax_cross_entropy",
           {keyway::Tensor(logits.data(), {std::ssize(logits)}), keyway::Tensor(&token, {})},
           {keyway::Tensor(&loss, {})});
  return loss;
}

Tokenizer TokenizerOf(const Model& model) {
  Tokenizer tokenizer(model.file);
  if (std::ssize(tokenizer) > model.vocabulary) {
    Fail("{}: has {} tokens, but weights for {}; convert the model again", model.file.path(),
         tokenizer.size(), model.vocabulary);
  }
  return tokenizer;
}

}  // namespace

void Generate(const keyway::Host& host, const Model& model, const Options& options) {
  const std::string text = options.prompt ? *options.prompt : ReadPassage(*options.prompt_file);
  CheckText(text, "--prompt");
  const Tokenizer tokenizer = TokenizerOf(model);
  const std::vector<Token> prompt = tokenizer.Encode(text);
  if (options.tokenize) {
    std::string ids;
    for (const Token token : prompt) ids += fmt::format("{}{}", ids.empty() ? "" : " ", token);
    return Emit(ids + "\n");
  }
  if (prompt.empty()) Fail("the prompt is empty; give the model some text to continue");
  if (std::ssize(prompt) > model.context) {
    Fail("the prompt has {} tokens, but the context of {} holds {}; shorten it", prompt.size(),
         model.file.path(), model.context);
  }

  Session session(host, model, std::min(std::ssize(prompt) + options.tokens, model.context),
                  options.session);
  const std::vector<float> after_prompt = Prefill(session, prompt, options);
  Session::Logits logits = after_prompt;
  Sampler sampler(options.sampling);
  CharacterStream characters;
  bool ran_out = false;
  for (int64_t made = 1; made <= options.tokens && !ran_out; ++made) {
    const Token token = sampler.Choose(logits);
    Emit(options.ids ? fmt::format("{}{}", made > 1 ? " " : "", token)
                     : characters.Add(tokenizer.Decode(token)));
    if (tokenizer.Ends(token) || made == options.tokens) break;
    ran_out = session.full();
    if (!ran_out) logits = session.Feed({&token, 1});
  }
  Emit(characters.Finish() + "\n");
  if (ran_out) fmt::print(stderr, "keyway-llm: the context of {} tokens is full\n", model.context);
}

// As llama.cpp has it: the text is cut into whole windows, and the first half of each is only
// context.
void Perplexity(const keyway::Host& host, const Model& model, const Options& options) {
  const Tokenizer tokenizer = TokenizerOf(model);
  std::vector<Token> tokens = tokenizer.Encode(ReadPassage(*options.perplexity));
  const int64_t window = std::min({options.window, model.context, std::ssize(tokens)});
  if (window < 3) {
    Fail("{}: has {} tokens, which leave none to score; give a longer text", *options.perplexity,
         tokens.size());
  }
  Session session(host, model, window, options.session);
  double surprise = 0;
  int64_t scored = 0;
  for (int64_t start = 0; start + window <= std::ssize(tokens); start += window) {
    tokens[start] = tokenizer.opening().value_or(tokens[start]);
    session.Rewind(0);
    session.Feed(std::span(tokens).subspan(start, window - 1), window / 2,
                 [&](int64_t index, Session::Logits logits) {
                   surprise += Surprise(host, logits, tokens[start + index + 1]);
                   ++scored;
                 });
  }
  Emit(fmt::format("perplexity {:.4f} over {} of {} tokens, in windows of {}\n",
                   std::exp(surprise / scored), scored, tokens.size(), window));
}

// As llama-bench has it: tokens are random, nothing is sampled, and each test starts at the depth.
void Bench(const keyway::Host& host, const Model& model, const Options& options) {
  const int64_t capacity = options.depth + std::max({options.prefill, options.tokens, int64_t{1}});
  if (capacity > model.context) {
    Fail(
        "the benchmark needs {} tokens, but the context of {} holds {}; lower --depth, --prefill "
        "or --tokens",
        capacity, model.file.path(), model.context);
  }
  std::vector<Token> tokens(capacity);
  std::mt19937_64 random;
  for (Token& token : tokens) token = static_cast<Token>(random() % model.vocabulary);
  Session session(host, model, capacity, options.session);
  if (options.depth > 0) session.Feed(std::span(tokens).first(options.depth));

  const auto time = [&](const char* test, int64_t count, int64_t together) {
    if (count == 0) return;
    const auto run = [&](int64_t total) {
      session.Rewind(options.depth);
      const Clock::time_point start = Clock::now();
      while (session.length() < options.depth + total)
        session.Feed(std::span(tokens).subspan(session.length(), together));
      return Seconds(Clock::now() - start);
    };
    run(together);  // Compiles the programs.
    Seconds best = Seconds::max();
    for (int64_t i = 0; i < options.repeat; ++i) best = std::min(best, run(count));
    Emit(fmt::format("{:<7} {:>5} tokens at depth {}: {:.2f} tokens/s\n", test, count,
                     options.depth, count / best.count()));
  };
  time("prefill", options.prefill, options.prefill);
  time("decode", options.tokens, 1);
}

}  // namespace llm
