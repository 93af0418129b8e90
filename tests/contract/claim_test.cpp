#include "contract/call_text.h"
#include "contract/fixture.h"
#include "contract/lower_claim.h"
#include "keyway/contracts.pb.h"

namespace keyway::host {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Claims : public testing::Test {
 protected:
  void SetUp() override {
    const Pack pack =
        LowerText("block_type { name: 'q' block_length: 4 block_bytes: 3 }" + OpText("scale", R"t(
        input { name: "x" dtype: "f32 | f16" shape: "[..., N]" }
        input { name: "w" dtype: "same_as(x)" shape: "[N]" optional: true }
        output { name: "y" dtype: "same_as(x)" shape: "x.shape" }
        combination: "x: f32, w: block"
        attribute { name: "by" type: REAL default: "1" }
        workload { name: "w" call: "f32[4]" })t"),
                  catalogue_);
    ASSERT_EQ(Messages(pack), "");
  }

  Pack Kernel(const std::string& fields, const std::string& rest = "") {
    return LowerText("kernel { op: 'scale' " + fields + " }" + rest, catalogue_);
  }

  std::vector<std::string> Links(const Pack& pack) const {
    std::vector<std::string> links;
    for (const Claim& claim : pack.claims) {
      for (const Claim::Link& link : claim.links)
        links.push_back(link.entry_point + " " +
                        Join(DTypeNames({claim.op, 0, link.dtypes}, catalogue_.dtypes), " "));
    }
    return links;
  }

  bool Admits(const Pack& pack, const std::string& call) const {
    return static_cast<bool>(
        pack.claims.at(0).Admits(*ParseCall(*pack.claims[0].op, call, catalogue_.dtypes)));
  }

  Catalogue catalogue_;
};

TEST_F(Claims, FanOutOverDTypesAndOptionalInputs) {
  EXPECT_THAT(Links(Kernel("dtypes: 'f32'")),
              ElementsAre("scale_f32 f32 none f32", "scale_f32 f32 f32 f32"));
  EXPECT_THAT(Links(Kernel("dtypes: ['f16', 'f32'] without: 'w' entry_point: 's'")),
              ElementsAre("s_f16 f16 none f16", "s_f32 f32 none f32"));
  EXPECT_THAT(Links(Kernel("dtypes: 'x: f32, w: q' single_entry_point: true")),
              ElementsAre("scale f32 none f32", "scale f32 q f32"));
  EXPECT_EQ(Links(Kernel("dtypes: '*'")).size(), 5);
}

TEST_F(Claims, AreCheckedAgainstTheOp) {
  const std::pair<const char*, const char*> cases[] = {
      {"dtypes: 'f32 | i8'", "scale forbids \"i8\" for x"},
      {"dtypes: 'x: f16, w: q'", "scale forbids \"q\" for w"},
      {"dtypes: 'f32' in_place: 'y'", "`in_place` names \"y\""},
      {"dtypes: 'f32' without: 'x'", "x is a required input"},
      {"dtypes: 'f32' when: 'M == 4'", "unknown name \"M\""},
      {"dtypes: 'f32' fixed_dims: 'K'", "`fixed_dims` names \"K\""},
      {"dtypes: 'f32' precision { epsilons: 101 }", "admits 0 to 100"},
      {"dtypes: 'f32' operand { name: 'x' alignment: 48 }", "power of two"},
      {"", "`dtypes` is missing"},
  };
  for (const auto& [fields, expected] : cases) {
    const Pack pack = Kernel(fields);
    EXPECT_THAT(Messages(pack), HasSubstr(expected));
    EXPECT_THAT(Links(pack), IsEmpty()) << fields;
  }
}

TEST_F(Claims, GetTheStrictestTierThatAdmitsThem) {
  const auto tier = [&](const std::string& precision) {
    return Kernel("dtypes: 'f32' " + precision).claims.at(0).tier();
  };
  EXPECT_EQ(tier("precision { epsilons: 1 }"), Tier::kExact);
  EXPECT_EQ(tier(""), Tier::kStandard);
  EXPECT_EQ(tier("precision { epsilons: 5 }"), Tier::kFast);
  EXPECT_EQ(tier("precision { epsilons: 1 needs_finite_inputs: true }"), Tier::kFast);
}

TEST_F(Claims, FromBeforeTheOpGrewFitOnlyWhatTheyKnew) {
  const Pack old = Kernel(
      "dtypes: '*' known { op: 'scale' inputs: 1 outputs: 1 attributes: 0 combinations: 0 }");
  EXPECT_THAT(Links(old), ElementsAre("scale_f32 f32 none f32", "scale_f16 f16 none f16"));
  EXPECT_TRUE(Admits(old, "f32[4]"));
  EXPECT_TRUE(Admits(old, "f32[4] by=1"));
  EXPECT_FALSE(Admits(old, "f32[4] by=2"));
}

TEST_F(Claims, NeverGetAChoiceThatCameAfterThem) {
  const Pack pack = LowerText(OpText("fold", R"t(
      input { name: "x" dtype: "f32" shape: "[N]" }
      output { name: "y" dtype: "f32" shape: "[]" }
      attribute { name: "how" type: ENUM choices: ["sum", "max", "mean"] default: "sum" }
      workload { name: "w" call: "f32[4]" })t") +
                                  R"t(
      kernel { op: "fold" dtypes: "f32"
               known { op: "fold" inputs: 1 outputs: 1 attributes: 1 choices: 2 } })t",
                              catalogue_);
  EXPECT_TRUE(Admits(pack, "f32[4] how=max"));
  EXPECT_FALSE(Admits(pack, "f32[4] how=mean"));
  EXPECT_THAT(WholeOp(*pack.ops.at(0)).choices(), ElementsAre(3));
}

TEST_F(Claims, NeverCoverBlockTypesDeclaredAfterTheyWereBuilt) {
  EXPECT_EQ(Links(Kernel("dtypes: '*'", "abi_major: 1")).size(), 4);
  EXPECT_EQ(Links(Kernel("dtypes: '*'", "abi_major: 1 known_block_types: 'q'")).size(), 5);
}

TEST_F(Claims, FromALaterReleaseAreSkippedAlone) {
  for (const std::string later : {"dtypes: 'f4'", "dtypes: 'f32' device: 'tpu'",
                                  "dtypes: 'f32' known { op: 'scale' inputs: 3 }"}) {
    const Pack pack = Kernel(later, "kernel { op: 'scale' dtypes: 'f16' without: 'w' }");
    ASSERT_EQ(pack.findings.size(), 1) << later;
    EXPECT_EQ(pack.findings[0].kind, Finding::Kind::kUnknown);
    EXPECT_THAT(Links(pack), ElementsAre("scale_f16 f16 none f16"));
  }
}

TEST_F(Claims, ThatOnlyALaterReleaseAcceptsAreSkippedAlone) {
  const std::string sound = "kernel { op: 'scale' dtypes: 'f16' without: 'w' } abi_major: 1 ";
  const std::string later = fmt::format("abi_minor: {}", KW_ABI_MINOR + 1);
  for (const std::string claim : {"dtypes: 'i32'", "dtypes: 'f32' when: 'by == x'",
                                  "dtypes: 'f32' operand { name: 'x' alignment: 128 }"}) {
    EXPECT_EQ(Kernel(claim, sound).findings.at(0).kind, Finding::Kind::kError) << claim;
    const Pack pack = Kernel(claim, sound + later);
    EXPECT_THAT(pack.findings,
                ElementsAre(testing::Field(&Finding::kind, Finding::Kind::kUnknown)));
    EXPECT_THAT(Links(pack), ElementsAre("scale_f16 f16 none f16"));
  }
}

TEST_F(Claims, BlockTypesOfAPackHaveADotAndYieldTheirNumberInGguf) {
  const auto declare = [&](const std::string& name, const std::string& rest = "") {
    return LowerText("provider { name: 'p' version: '1' } block_type { name: '" + name +
                         "' block_length: 2 block_bytes: 1 gguf_type: 99 }" + rest,
                     catalogue_);
  };
  EXPECT_THAT(Messages(declare("a")), HasSubstr("call it \"p.a\""));
  EXPECT_EQ(Messages(declare("p.a")), "");
  EXPECT_THAT(declare("p.b").block_types, IsEmpty());

  const Pack built = declare("p.b", "abi_major: 1");
  EXPECT_EQ(built.findings.at(0).kind, Finding::Kind::kUnknown);
  EXPECT_THAT(built.block_types, ElementsAre("p.b"));
  EXPECT_EQ(catalogue_.dtypes.blocks().back().gguf_type, std::nullopt);
}

TEST_F(Claims, OutliveAnOwnOpOrBlockTypeOfALaterRelease) {
  const std::string text = "block_type { name: 'r' block_length: 2 block_bytes: 1 }" +
                           OpText("own", R"t(
      input { name: "x" dtype: "f32" shape: "[N]" }
      output { name: "y" dtype: "f32" shape: "[N]" }
      workload { name: "w" call: "f32[4]" })t") +
                           R"t(
      kernel { op: "own" dtypes: "f32" }
      kernel { op: "scale" dtypes: "f16" without: "w" })t";
  v1::Contracts contracts;
  ASSERT_TRUE(contracts.ParseFromString(*ContractText().Parse(text)));
  // On the wire: field 15 is 1, and field 1, a tolerance's scale, is 99.
  *contracts.mutable_block_type(0)->mutable_unknown_fields() = "\x78\x01";
  v1::Tolerance& tolerance = *contracts.mutable_op(0)->mutable_tolerance();
  ASSERT_TRUE(tolerance.ParseFromString("\x08\x63"));

  const Pack pack = Lower(contracts, catalogue_);
  const auto unknown = testing::Field(&Finding::kind, Finding::Kind::kUnknown);
  EXPECT_THAT(pack.findings, ElementsAre(unknown, unknown)) << Messages(pack);
  EXPECT_THAT(pack.ops, IsEmpty());
  EXPECT_THAT(pack.block_types, IsEmpty());
  EXPECT_THAT(Links(pack), ElementsAre("scale_f16 f16 none f16"));
}

TEST_F(Claims, HaveARevisionThatFollowsTheirOwnWords) {
  const auto revision = [&](const std::string& fields) {
    return Kernel(fields).claims.at(0).revision;
  };
  // Lockfiles store these, so the value itself is part of the format.
  EXPECT_EQ(revision("dtypes: 'f32'"), "a3c1c7ded22457c9");
  EXPECT_EQ(revision("dtypes: 'f32' known { op: 'scale' inputs: 1 outputs: 1 }"),
            revision("dtypes: 'f32'"));
  EXPECT_NE(revision("dtypes: 'f32' layout: STRIDED"), revision("dtypes: 'f32'"));
}

}  // namespace
}  // namespace keyway::host
