// Comparing two builds of a provider, from contracts as their authors write them.
#include "contract/diff.h"

#include "core/text.h"
#include "fixture.h"
#include "text/contract_files.h"

namespace keyway::host {
namespace {

// A line for each change, which starts with "!" if it is breaking.
std::vector<std::string> Changes(const std::string& before, const std::string& after) {
  static const Catalogue kBundled = BundledCatalogue();
  const ScratchDir scratch;
  const auto lower = [&](const std::string& text, Catalogue& catalogue) {
    const char* const provider =
        text.starts_with("provider") ? "" : "provider { name: 'p' version: '1' }";
    const fs::path file = scratch.Write("pack.textproto", provider + text);
    const Result<std::string> bytes = ContractFiles({&file, 1}).Serialize(catalogue);
    if (!bytes) throw std::runtime_error(bytes.error().message);
    return *Lower(*bytes, catalogue);
  };
  Catalogue old_catalogue = kBundled, new_catalogue = kBundled;
  const Pack old_pack = lower(before, old_catalogue), new_pack = lower(after, new_catalogue);
  return Collect(Diff({old_pack, old_catalogue}, {new_pack, new_catalogue}), [](const Change& c) {
    return fmt::format("{}{} {}: {}", c.breaking() ? "!" : "", Name(c.kind), c.subject, c.what);
  });
}

std::string Softmax(const std::string& claims) {
  return "kernel { op: 'softmax' dtypes: 'f32' " + claims + "}";
}

// An op of the provider's own, with a kernel for it.
std::string OwnOp(const std::string& fields) {
  return "op { name: 'p.ramp' variant_of: 'relu' " + fields +
         "} kernel { op: 'p.ramp' dtypes: 'f32' }";
}

TEST(DiffTest, FindsEachWeakenedClaimAndItsReverse) {
  const struct {
    const char *strong, *weak, *what;
  } kCases[] = {
      {"precision { epsilons: 2 }", "precision { epsilons: 3 }", "precision in epsilons"},
      {"", "precision { flushes_subnormals: true }", "flushes_subnormals"},
      {"", "precision { needs_finite_inputs: true }", "needs_finite_inputs"},
      {"deterministic: true", "", "deterministic"},
      {"batch_invariant: true", "", "batch_invariant"},
      {"in_place: 'x'", "", "in_place on x"},
      {"layout: STRIDED", "layout: INNER_CONTIGUOUS", "layout of x"},
      {"output_layout: INNER_CONTIGUOUS", "", "layout of y"},
      {"", "operand { name: 'x' alignment: 32 }", "alignment of x"},
      {"", "when: 'numel(x) > 8'", "when"},
      {"when: 'numel(x)>8'", "when: 'rank(x) == 2 && numel(x) > 8'", "when"},
      {"cpu_features: 'avx2'", "cpu_features: ['fma', 'avx2']", "cpu_features"},
  };
  for (const auto& c : kCases) {
    const std::string change = std::string(" softmax(f32, f32): ") + c.what;
    EXPECT_THAT(Changes(Softmax(c.strong), Softmax(c.weak)), ElementsAre("!weakened" + change));
    EXPECT_THAT(Changes(Softmax(c.weak), Softmax(c.strong)), ElementsAre("strengthened" + change));
    EXPECT_THAT(Changes(Softmax(c.weak), Softmax(c.weak)), IsEmpty());
  }
}

TEST(DiffTest, CountsWhatItCannotOrderAsWeakened) {
  const std::pair<const char*, const char*> kCases[] = {
      {"layout: MATRIX", "layout: INNER_CONTIGUOUS"},
      {"", "layout: CHANNELS_LAST"},
      {"when: 'rank(x) == 1 || rank(x) == 2 && numel(x) > 8'", "when: 'numel(x) > 8'"},
  };
  for (const auto& [a, b] : kCases) {
    EXPECT_THAT(Changes(Softmax(a), Softmax(b)), ElementsAre(HasSubstr("!weakened")));
    EXPECT_THAT(Changes(Softmax(b), Softmax(a)), ElementsAre(HasSubstr("!weakened")));
  }
}

TEST(DiffTest, ListsKeysHoweverContractsGroupThem) {
  const std::string together = "kernel { op: ['relu', 'neg'] dtypes: ['f32', 'f16'] }";
  const std::string apart =
      "kernel { op: 'neg' dtypes: 'f16 | f32' } kernel { op: 'relu' dtypes: ['f64', 'f32'] }";
  EXPECT_THAT(Changes(together, apart),
              ElementsAre("!removed relu(f16, f16): key", "added relu(f64, f64): key"));
  EXPECT_THAT(Changes(Softmax(""), Softmax("describe_only: true")),
              ElementsAre("!removed softmax(f32, f32): key"));
}

TEST(DiffTest, ASiblingThatClaimsAsMuchTakesAKernelsPlace) {
  const std::string general = Softmax(""),
                    special = Softmax("entry_point: 'small' when: 'numel(x) < 64'");
  EXPECT_THAT(Changes(special + general, general), Each(Not(HasSubstr("!"))));
  EXPECT_THAT(Changes(special + general, special), Contains("!weakened softmax(f32, f32): when"));
}

TEST(DiffTest, ComparesTheProviderAndItsBlockTypes) {
  EXPECT_THAT(Changes("provider { name: 'a' version: '1' }",
                      "provider { name: 'b' version: '2' cpu_features: 'avx2' }"),
              ElementsAre("!weakened provider: name", "changed provider: version",
                          "!weakened provider: cpu_features"));
  EXPECT_THAT(Changes("block_type { name: 'p.q3' block_length: 32 block_bytes: 14 }",
                      "block_type { name: 'p.q3' block_length: 32 block_bytes: 16 }"),
              ElementsAre("!removed p.q3: dtype", "added p.q3: dtype"));
}

TEST(EmbedTest, WritesAVariantOutSoThatItsParentMayGrow) {
  const ScratchDir scratch;
  const fs::path file =
      scratch.Write("pack.textproto",
                    "provider { name: 'p' version: '1' } op { name: 'p.ramp' variant_of: 'relu' }");
  Catalogue catalogue = BundledCatalogue();
  const std::string bytes = *ContractFiles({&file, 1}).Serialize(catalogue);
  catalogue.ops.erase("relu");
  const Pack pack = *Lower(bytes, catalogue);
  ASSERT_THAT(pack.ops, ::testing::SizeIs(1));
  EXPECT_EQ(pack.ops[0]->inputs.at(0).name, "x");
}

TEST(DiffTest, AnOwnOpMayOnlyGainOptionalParts) {
  const std::string x = "input { name: 'x' dtype: 'float' shape: '[...]' }";
  const std::string gain = "attribute { name: 'gain' type: REAL default: '1' }";
  const std::string bias = "input { name: 'bias' dtype: 'same_as(x)' shape: '[]' optional: true }";
  EXPECT_THAT(Changes(OwnOp(""), OwnOp(x + bias + gain)),
              AllOf(Contains("strengthened p.ramp: input 1"), Each(Not(HasSubstr("!")))));
  EXPECT_THAT(Changes(OwnOp(""), OwnOp("doc: 'Reworded.'")),
              ElementsAre("changed p.ramp: revision"));
  EXPECT_THAT(Changes(OwnOp(""), ""), Contains("!removed p.ramp: op"));

  const struct {
    std::string before, after, what;
  } kCases[] = {
      {x + bias, x, "input 1"},
      {gain, "", "attribute 0"},
      {gain, "attribute { name: 'gain' type: REAL default: '2' }", "attribute 0"},
      {"attribute { name: 'm' type: ENUM choices: ['a', 'b'] default: 'a' }",
       "attribute { name: 'm' type: ENUM choices: ['b', 'a'] default: 'a' }", "choices of m"},
      {"recipe { step: 'y = abs(x)' step: 'y = neg(x) if rank(x) == 1' }",
       "recipe { step: 'y = abs(x)' step: 'y = neg(x) if rank(x) == 1 || rank(x) == 2' }",
       "recipe"},
      {"", "rule: 'rank(x) < 6'", "rules"},
      {"", "input { name: 'x' dtype: 'float' shape: '[..., N]' }", "input 0"},
      {"", "input { name: 'x' dtype: 'f32 | f16 | bf16' shape: '[...]' }", "dtypes"},
      {"", "tolerance { scale: RESULT standard: 4 }", "standard tolerance of y"},
  };
  for (const auto& c : kCases) {
    EXPECT_THAT(Changes(OwnOp(c.before), OwnOp(c.after)), Contains("!weakened p.ramp: " + c.what));
  }
}

}  // namespace
}  // namespace keyway::host
