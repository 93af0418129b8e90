// Tensor files through the public API. tests/llm reads what the gguf package writes.
#include "keyway/file.hpp"

#include "api/fixture.h"
#include "support/scratch.h"

namespace keyway {

// scratch.h's namespace would hide GoogleTest's from the files that are compiled with this one.
namespace testing {
using namespace ::testing;
}

namespace {

using ::testing::ElementsAre;

template <class... Numbers>
std::string Raw(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

std::string Sized(std::string_view text) { return Raw(uint64_t{text.size()}) + std::string(text); }

// One f32 matrix, "w", after a header that is `padding` bytes past a multiple of 8.
std::string Safetensors(const std::vector<float>& values, size_t rows, size_t padding = 0) {
  std::string header = R"({"__metadata__":{"note":"hi"},"w":{"dtype":"F32","shape":[)" +
                       std::to_string(rows) + "," + std::to_string(values.size() / rows) +
                       R"(],"data_offsets":[0,)" + std::to_string(4 * values.size()) + "]}}";
  header.append(8 - header.size() % 8 + padding, ' ');
  return Sized(header).append(reinterpret_cast<const char*>(values.data()), 4 * values.size());
}

// In bytes. `field` is RssFile or RssAnon.
int64_t Resident(const std::string& field) {
  const std::string status = testing::ReadFile("/proc/self/status");
  return std::stoll(status.substr(status.find(field) + field.size() + 1)) << 10;
}

TEST(FileTest, ListsAndGetsTensorsHoweverTheyAreAligned) {
  const testing::ScratchDir dir;
  for (const size_t padding : {0, 1}) {
    const File file(ProbeHost(), dir.Write("m.safetensors", Safetensors(Counting(6), 2, padding)));
    EXPECT_THAT(file.TensorNames(), ElementsAre("w"));
    const Tensor w = file.Get("w");
    EXPECT_THAT(w.shape(), ElementsAre(2, 3));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(w.data) % sizeof(float), 0);
    EXPECT_EQ(static_cast<const float*>(w.data)[5], 6);
    EXPECT_EQ(file.Get("w").data, w.data);
    float row[3] = {};
    file.Read("w", sizeof row, row, sizeof row);
    EXPECT_THAT(row, ElementsAre(4, 5, 6));
    EXPECT_THAT([&] { file.Read("w", 13, row, sizeof row); }, FailsWith("past the end"));
    EXPECT_EQ(file.Metadata<std::string_view>("note"), "hi");
    EXPECT_THAT([&] { file.Get("v"); }, FailsWith("m.safetensors: has no tensor \"v\""));
  }
  EXPECT_THAT([&] { File(ProbeHost(), dir / "no.gguf"); }, FailsWith("no.gguf: cannot open it"));
}

// The dtype is too long to lie inside a std::string, so LeakSanitizer sees whether it is freed.
TEST(FileTest, RefusesAnEntryWithNoShape) {
  const testing::ScratchDir dir;
  const auto path = dir.Write(
      "m.safetensors", Sized(R"({"w":{"dtype":"A_VERY_LONG_DTYPE_NAME","data_offsets":[0,0]}})"));
  EXPECT_THAT([&] { File(ProbeHost(), path); }, FailsWith("\"shape\" is not a list of sizes"));
}

TEST(FileTest, ReadsTypedMetadata) {
  enum : uint32_t { kI8 = 1, kU32 = 4, kF32 = 6, kBool = 7, kString = 8, kArray = 9 };
  const std::string_view with_nul("a\0b", 3);
  const std::string gguf = "GGUF" + Raw(3, 0L, 6L) + Sized("count") + Raw(kU32, 4'000'000'000U) +
                           Sized("eps") + Raw(kF32, 1e-5F) + Sized("flag") + Raw(kBool, true) +
                           Sized("steps") + Raw(kArray, kI8, 2L, int8_t{-3}, int8_t{7}) +
                           Sized("words") + Raw(kArray, kString, 2L) + Sized(with_nul) + Sized("") +
                           Sized("nested") + Raw(kArray, kArray, 0L);
  const testing::ScratchDir dir;
  const File file(ProbeHost(), dir.Write("m.gguf", gguf));

  EXPECT_THAT(file.MetadataKeys(), ElementsAre("count", "eps", "flag", "steps", "words", "nested"));
  EXPECT_EQ(file.Metadata<int64_t>("count", 1), 4'000'000'000);
  EXPECT_EQ(file.Metadata<double>("count"), 4e9);
  EXPECT_EQ(file.Metadata<double>("eps"), double{1e-5F});
  EXPECT_TRUE(file.Metadata<bool>("flag"));
  EXPECT_EQ(file.Metadata<int64_t>("absent", 9), 9);
  EXPECT_THAT(file.Array<int64_t>("steps"), ElementsAre(-3, 7));
  EXPECT_THAT(file.Array<std::string_view>("words"), ElementsAre(with_nul, ""));
  EXPECT_THAT([&] { file.Metadata<int64_t>("eps"); }, FailsWith("one real, but one integer is"));
  EXPECT_THAT([&] { file.Metadata<int64_t>("steps"); }, FailsWith("is an array of integers"));
  EXPECT_THAT([&] { file.Array<int64_t>("nested"); }, FailsWith("array of arrays"));
  EXPECT_THAT([&] { file.Metadata<bool>("flog"); }, FailsWith("did you mean \"flag\""));
}

TEST(FileTest, PlansShareOnePackedCopyAndLetItsSourceGo) {
  constexpr int64_t kRows = 4096, kColumns = 1024, kBytes = kRows * kColumns * sizeof(float);
  const testing::ScratchDir dir;
  std::vector<float> x(2 * kColumns, 1), y(2 * kRows);
  const Tensor in(x.data(), {1, kColumns}), out(y.data(), {1, kRows});
  // Each file is likely to be mapped where the last one was, whose plan lives on.
  std::vector<Plan> plans;
  for (const float value : {1, 2}) {
    const std::vector<float> weights(kRows * kColumns, value);
    const File file(ProbeHost(), dir.Write("m.safetensors", Safetensors(weights, kRows)));
    const Tensor w = file.Get("w");
    const int64_t mapped = Resident("RssFile");
    plans.push_back(ProbeHost().Prepare("linear", {in, w}, {out}, {}, nullptr, 0b10));
    const int64_t packed = Resident("RssAnon");
    const Plan wider =
        ProbeHost().Prepare("linear", {Tensor(x.data(), {2, kColumns}), w}, {}, {}, nullptr, 0b10);
    plans.back().Run({in, w}, {out});
    EXPECT_EQ(y[kRows - 1], value * kColumns);
    EXPECT_LT(Resident("RssAnon") - packed, kBytes / 2);
    EXPECT_LT(Resident("RssFile") - mapped, kBytes / 2);
  }
}

}  // namespace
}  // namespace keyway
