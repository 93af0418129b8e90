#include "contract/recipe.h"

#include <mutex>

namespace keyway::host {

struct Recipes::State {
  std::function<std::vector<Recipe>()> parse;
  std::once_flag parsed;
  std::vector<Recipe> recipes;
};

Recipes::Recipes(size_t size, std::function<std::vector<Recipe>()> parse)
    : size_(size), state_(std::make_shared<State>()) {
  state_->parse = std::move(parse);
}

const Recipe* Recipes::begin() const {
  if (empty()) return nullptr;
  std::call_once(state_->parsed, [&] { state_->recipes = state_->parse(); });
  return state_->recipes.data();
}

}  // namespace keyway::host
