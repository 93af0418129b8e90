#include "contract/recipe_program.h"

#include <algorithm>
#include <map>

#include "contract/expand.h"

namespace keyway::host {
namespace {

class ProgramLayout {
 public:
  ProgramLayout(Expansion expansion, const Call& call, const Catalogue& catalogue)
      : expansion_(std::move(expansion)), call_(call), catalogue_(catalogue) {
    for (size_t value = 0; value < expansion_.values.size(); ++value) {
      homes_.push_back({static_cast<int>(value)});
      if (value < call.inputs.size()) homes_.back().place.operand = static_cast<int>(value);
    }
  }

  Result<RecipeProgram> Make() && {
    KW_TRY(FindOwners());
    KW_TRY(DeliverResults());
    std::erase_if(expansion_.instructions, [](const Expansion::Instruction& instruction) {
      return std::holds_alternative<View>(instruction.what);
    });
    RecipeProgram program;
    program.scratch_size = KW_TRY(ShareScratch());
    for (Expansion::Instruction& instruction : expansion_.instructions) {
      RecipeProgram::Instruction& step = program.instructions.emplace_back();
      step.call = std::get<Call>(std::move(instruction.what));
      for (const int value : OperandsOf(instruction)) step.places.push_back(PlaceOf(value));
      for (size_t i = 0; i < std::min<size_t>(step.call.inputs.size(), 64); ++i) {
        const int operand = step.places[i].operand;
        if (operand >= 0 && call_.IsConstant(operand)) step.call.constants |= uint64_t{1} << i;
      }
    }
    return program;
  }

 private:
  using Place = RecipeProgram::Place;

  // A value lies `offset` bytes into the storage of `owner`, and an owner lies at its `place`.
  struct Home {
    int owner;
    int64_t offset = 0;
    Place place;
  };

  static std::vector<int> OperandsOf(const Expansion::Instruction& instruction) {
    std::vector<int> values = instruction.inputs;
    values.insert(values.end(), instruction.outputs.begin(), instruction.outputs.end());
    return values;
  }

  Place& StorageOf(int value) { return homes_[homes_[value].owner].place; }

  Place PlaceOf(int value) {
    if (value < 0) return {};
    return {StorageOf(value).operand, StorageOf(value).offset + homes_[value].offset};
  }

  Status FindOwners() {
    for (const auto& [what, inputs, outputs] : expansion_.instructions) {
      if (const View* const view = std::get_if<View>(&what)) {
        homes_[outputs[0]] = homes_[inputs[0]];
        homes_[outputs[0]].offset += KW_TRY(Look(*view, expansion_.values[inputs[0]])).offset;
        continue;
      }
      for (size_t i = 0; i < outputs.size(); ++i) {
        const int updated = std::get<Call>(what).op->outputs[i].updates;
        if (updated >= 0 && outputs[i] >= 0) homes_[outputs[i]] = homes_[inputs[updated]];
      }
    }
    return {};
  }

  // Appends a copy into `to`, which is dense if it is absent.
  Result<int> Copy(int value, const kw_tensor& to) {
    Call copy = KW_TRY(
        BindQuietly({KW_TRY(catalogue_.Find("contiguize")), {expansion_.values[value]}, {to}},
                    catalogue_.dtypes));
    copy.outputs[0].data = nullptr;
    const int result = static_cast<int>(homes_.size());
    homes_.push_back({result});
    expansion_.values.push_back(copy.outputs[0]);
    expansion_.instructions.push_back({std::move(copy), {value}, {result}});
    return result;
  }

  // A result is made in its output where it can be, and otherwise copied there last of all.
  Status DeliverResults() {
    const std::vector<Output>& outputs = call_.op->outputs;
    for (int& result : expansion_.results) {
      const int input = result < 0 ? Place::kScratch : StorageOf(result).operand;
      if (input >= 0 && std::ranges::count(outputs, input, &Output::updates) > 0)
        result = KW_TRY(Copy(result, {}));  // Before an output overwrites it.
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      int result = expansion_.results[i];
      if (result < 0) continue;
      const kw_tensor& value = expansion_.values[result];
      const bool fills_its_owner =
          IsContiguous(value) && homes_[result].offset == 0 &&
          ByteSize(value) == ByteSize(expansion_.values[homes_[result].owner]);
      if (!fills_its_owner || StorageOf(result).operand != Place::kScratch ||
          !IsContiguous(call_.outputs[i]) || outputs[i].updates >= 0)
        result = KW_TRY(Copy(result, call_.outputs[i]));
      StorageOf(result).operand = static_cast<int>(call_.inputs.size() + i);
    }
    return {};
  }

  // Gives each intermediate the lowest gap that holds it, from its first step to its last.
  Result<size_t> ShareScratch() {
    const auto owners = [&](size_t step) {
      std::vector<int> found;
      for (const int value : OperandsOf(expansion_.instructions[step])) {
        if (value >= 0 && StorageOf(value).operand == Place::kScratch)
          found.push_back(homes_[value].owner);
      }
      return found;
    };
    std::vector<size_t> last_use(homes_.size());
    for (size_t step = 0; step < expansion_.instructions.size(); ++step) {
      for (const int owner : owners(step)) last_use[owner] = step;
    }

    struct Tenant {
      int owner;
      int64_t end;
    };
    std::map<int64_t, Tenant> live;  // By offset.
    std::vector<bool> placed(homes_.size());
    int64_t most = 0;
    for (size_t step = 0; step < expansion_.instructions.size(); ++step) {
      for (const int owner : owners(step)) {
        if (placed[owner]) continue;
        placed[owner] = true;
        const int64_t bytes = std::max<int64_t>(ByteSize(expansion_.values[owner]), 1);
        if (bytes >> 56 != 0 || (most + bytes) >> 56 != 0)
          return Fail(KW_LIMIT, "its intermediates are over the limit of 2^56 bytes");
        const int64_t size = RoundUp(bytes, Buffer::kAlignment);
        int64_t& offset = homes_[owner].place.offset;
        for (auto next = live.begin(); next != live.end() && next->first < offset + size; ++next)
          offset = next->second.end;
        live[offset] = {owner, offset + size};
        most = std::max(most, offset + size);
      }
      std::erase_if(live, [&](const auto& entry) { return last_use[entry.second.owner] == step; });
    }
    return static_cast<size_t>(most);
  }

  Expansion expansion_;
  const Call& call_;
  const Catalogue& catalogue_;
  std::vector<Home> homes_;  // By value.
};

}  // namespace

Call RecipeProgram::Instruction::Placed(const Call& whole, void* scratch) const {
  Call placed = call;
  for (size_t i = 0; i < places.size(); ++i) {
    if (!Present(call.operand(i))) continue;
    const Place& place = places[i];
    placed.operand(i).data =
        place.In(place.operand == Place::kScratch ? scratch : whole.operand(place.operand).data);
  }
  return placed;
}

Result<RecipeProgram> RecipeProgram::Make(const Call& call, const Catalogue& catalogue) {
  const Recipe* const recipe = KW_TRY(RecipeFor(call));
  if (recipe == nullptr) return Fail(KW_DECLINED, "no recipe of {} applies", call.op->name);
  Result<Expansion> expansion = ExpandWide(*recipe, call, catalogue, KW_F32);
  // A step may have no key but the narrow one.
  if (!expansion) expansion = Expand(*recipe, call, catalogue);
  return ProgramLayout(KW_TRY(std::move(expansion)), call, catalogue).Make();
}

}  // namespace keyway::host
