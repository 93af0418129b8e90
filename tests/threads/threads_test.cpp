// The C API under forks, many callers and a pack's own threads.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <latch>
#include <thread>
#include <vector>

#include "keyway/keyway.h"
#include "support/child.h"
#include "support/scratch.h"

namespace keyway::testing {
namespace {

constexpr int kThreads = 4;
// Large enough to be shared among threads.
constexpr int64_t kSide = 192;

struct Matrix {
  explicit Matrix(float (*element)(int64_t row, int64_t column)) : values(kSide * kSide) {
    for (int64_t i = 0; i < kSide * kSide; ++i) values[i] = element(i / kSide, i % kSide);
  }
  kw_tensor View() {
    return {sizeof(kw_tensor), 2, KW_F32, values.data(), {}, 0, {kSide, kSide}, {kSide * 4, 4}};
  }

  std::vector<float> values;
};

float Ramp(int64_t row, int64_t column) { return static_cast<float>(row - 2 * column); }
float Rectified(int64_t row, int64_t column) { return std::max(Ramp(row, column), 0.0F); }
// Multiplying by it mirrors a matrix, with no rounding.
float Exchange(int64_t row, int64_t column) { return row + column == kSide - 1 ? 1 : 0; }
float Mirrored(int64_t row, int64_t column) { return Ramp(row, kSide - 1 - column); }

ptrdiff_t PoolThreads() {
  return std::count_if(fs::directory_iterator("/proc/self/task"), {}, [](const auto& task) {
    return ReadFile(task.path() / "comm") == "keyway-worker\n";
  });
}

class ThreadsTest : public ::testing::Test {
 protected:
  void SetUp() override {
    const std::array<const char*, 2> packs = {PACKS_DIR "/openmp.so", nullptr};
    const kw_host_options options{.struct_size = sizeof(kw_host_options),
                                  .ignore_environment = 1,
                                  .plugin_dirs = packs.data(),
                                  .cache_dir = cache_.path().c_str(),
                                  .threads = kThreads};
    ASSERT_EQ(kw_host_create(&options, &host_), nullptr);
  }
  void TearDown() override { kw_host_destroy(host_); }

  static bool Built(const fs::path& library) { return fs::exists(PACKS_DIR / library); }

  // Empty if that provider gave the right answer to "relu" or "matmul".
  std::string Check(const char* op, const char* provider) const {
    const bool product = std::string_view(op) == "matmul";
    Matrix a(Ramp), b(Exchange), y(Exchange);
    const std::array views = {a.View(), b.View(), y.View()};
    const std::array operands = {views.data(), &views[1], &views[2]};
    const kw_policy policy{.struct_size = sizeof(kw_policy), .require = provider};
    const kw_request request{sizeof(kw_request), product ? 2U : 1U, 1,       0,      op,
                             operands.data(),    &operands[2],      nullptr, &policy};
    if (kw_error* const error = kw_run(host_, &request, nullptr)) {
      std::string message = kw_error_message(error);
      kw_error_free(error);
      return message;
    }
    return y.values == Matrix(product ? Mirrored : Rectified).values ? "" : "a wrong answer";
  }

  void ExpectForksToWorkDuringCalls(const char* provider) {
    ASSERT_EQ(Check("matmul", provider), "");
    const std::jthread busy([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) ASSERT_EQ(Check("matmul", provider), "");
    });
    for (int round = 0; round < 10; ++round) {
      ASSERT_TRUE(Succeeds(StartChild([&] { return Check("matmul", provider).empty(); })));
    }
  }

  ScratchDir cache_;
  kw_host* host_ = nullptr;
};

TEST_F(ThreadsTest, SixtyFourThreadsMakeTheFirstCallAtOnce) {
  constexpr int kCallers = 64;
  std::latch start(kCallers);
  std::vector<std::jthread> callers(kCallers);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      start.arrive_and_wait();
      for (const char* op : {"matmul", "relu", "matmul"}) EXPECT_EQ(Check(op, "cpu"), "");
    });
  }
  callers.clear();
  EXPECT_LT(PoolThreads(), kThreads);
}

TEST_F(ThreadsTest, AForkedChildMakesNewCallsAndEndsTheHost) {
  ASSERT_EQ(Check("matmul", "cpu"), "");
  EXPECT_TRUE(Succeeds(StartChild([&] {
    const bool right = Check("matmul", "cpu").empty() && Check("relu", "cpu").empty();
    kw_host_destroy(host_);
    return right;
  })));
  EXPECT_EQ(Check("relu", "cpu"), "");
}

TEST_F(ThreadsTest, ForksDuringCallsOfCpu) { ExpectForksToWorkDuringCalls("cpu"); }

TEST_F(ThreadsTest, ForksDuringCallsOfBlas) {
  if (!Built("../../../lib/keyway/providers/blas.so")) GTEST_SKIP() << "blas was not built";
  ExpectForksToWorkDuringCalls("blas");
}

TEST_F(ThreadsTest, RunsAPackWithItsOwnOpenMpBesideTheApplications) {
  if (!Built("openmp.so")) GTEST_SKIP() << "the compiler has no OpenMP";
  ASSERT_NE(dlopen(PACKS_DIR "/libomp-test.so", RTLD_NOW), nullptr);
  TearDown();
  SetUp();
  for (int round = 0; round < 5; ++round) {
    EXPECT_EQ(Check("matmul", "cpu"), "");
    EXPECT_EQ(Check("relu", "openmp"), "");
  }
}

}  // namespace
}  // namespace keyway::testing
