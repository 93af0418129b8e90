// What the program can do with a model. Results go to stdout, and remarks to stderr.
#pragma once

#include "model.h"
#include "options.h"

namespace llm {

void Generate(const keyway::Host& host, const Model& model, const Options& options);
void Perplexity(const keyway::Host& host, const Model& model, const Options& options);
void Bench(const keyway::Host& host, const Model& model, const Options& options);

}  // namespace llm
