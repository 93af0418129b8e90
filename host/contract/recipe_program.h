// A recipe laid out to run: its steps in f32 or wider, and where each of their operands lies.
#pragma once

#include <vector>

#include "contract/call.h"

namespace keyway::host {

struct RecipeProgram {
  struct Place {
    static constexpr int kScratch = -1;

    // The address, or null if there is nothing behind `base`.
    void* In(void* base) const {
      return base == nullptr ? nullptr : static_cast<std::byte*>(base) + offset;
    }

    int operand = kScratch;  // Counted through the whole call's inputs, and then its outputs.
    int64_t offset = 0;      // In bytes, from its first element.
  };

  struct Instruction {
    // The call, with the data of `whole` and `scratch`.
    Call Placed(const Call& whole, void* scratch) const;

    Call call;
    std::vector<Place> places;  // Of its inputs, and then of its outputs.
  };

  // KW_DECLINED if no recipe applies. An output may share memory only with the input that it
  // updates.
  static Result<RecipeProgram> Make(const Call& call, const Catalogue& catalogue);

  std::vector<Instruction> instructions;
  // For the intermediates, which take turns in it. A multiple of 64.
  size_t scratch_size = 0;
};

}  // namespace keyway::host
