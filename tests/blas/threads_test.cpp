// The blas provider beside an application that uses the same OpenBLAS.
#include <cblas.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <thread>
#include <vector>

#include "keyway/keyway.hpp"

namespace {

using namespace std::chrono_literals;

constexpr int kSize = 700;

// The host gets no threads beyond its callers', so that any others are OpenBLAS's.
keyway::Host BlasHost() {
  keyway::Policy policy;
  policy.require = "blas";
  policy.allow_unverified = KW_YES;
  keyway::Options options;
  options.ignore_environment = 1;
  options.helper = KW_HELPER_NEVER;
  options.threads = 1;
  options.policy = &policy;
  return keyway::Host(options);
}

// Squares a matrix that is all `value`, and counts the wrong results.
template <class T = float>
int64_t WrongInSquare(const keyway::Host& host, int64_t size, float value) {
  const std::vector<T> a(size * size, value);
  std::vector<T> c(a.size());
  const keyway::Tensor x(a.data(), {size, size}), y(c.data(), {size, size});
  host.Run("linear", {x, x}, {y});
  return c.size() - std::count(c.begin(), c.end(), size * value * value);
}

std::chrono::nanoseconds CpuTime(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

// The time that other threads run for, from the start of `work` until they are idle again.
template <class Work>
std::chrono::nanoseconds TimeOnOtherThreads(const Work& work) {
  const auto once_idle = [] {
    std::this_thread::sleep_for(300ms);
    return CpuTime(CLOCK_PROCESS_CPUTIME_ID) - CpuTime(CLOCK_THREAD_CPUTIME_ID);
  };
  const auto before = once_idle();
  work();
  return once_idle() - before;
}

TEST(BlasThreadsTest, LeavesTheLibrarysThreadsAsleepAndTheirNumberAlone) {
  if (openblas_get_parallel() == 0) GTEST_SKIP() << "this OpenBLAS has no threads";
  openblas_set_num_threads(3);
  const keyway::Host host = BlasHost();
  EXPECT_EQ(WrongInSquare(host, kSize, 1), 0);
  EXPECT_LT(TimeOnOtherThreads([&] { EXPECT_EQ(WrongInSquare(host, kSize, 2), 0); }), 1ms);
  EXPECT_EQ(openblas_get_num_threads(), 3);

  // The application's own calls still use them, and this test would have seen it.
  std::vector<float> a(kSize * kSize, 1), c(a.size());
  EXPECT_GT(TimeOnOtherThreads([&] {
              cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, kSize, kSize, kSize, 1, a.data(),
                          kSize, a.data(), kSize, 0, c.data(), kSize);
            }),
            1ms);
}

TEST(BlasThreadsTest, IsRightWithTheLibrarySetToOneThread) {
  openblas_set_num_threads(1);
  EXPECT_EQ(WrongInSquare(BlasHost(), kSize, 3), 0);
  EXPECT_EQ(openblas_get_num_threads(), 1);
}

TEST(BlasThreadsTest, ServesSeveralCallersAtOnce) {
  const keyway::Host host = BlasHost();
  std::atomic<int64_t> wrong = 0;
  std::vector<std::thread> callers;
  for (const float value : {1.0F, 2.0F, 3.0F}) {
    callers.emplace_back([&, value] {
      for (int i = 0; i < 300; ++i) wrong += WrongInSquare(host, 70, value);
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(wrong, 0);
}

TEST(BlasThreadsTest, ServesCallersOfDifferentDtypesAtOnce) {
  // OpenBLAS may multiply smaller matrices without the buffers that the two would share.
  constexpr int kBuffered = 104;
  const keyway::Host host = BlasHost();
  int64_t wrong_floats = 0, wrong_doubles = 0;
  std::thread other([&] {
    for (int i = 0; i < 500; ++i) wrong_floats += WrongInSquare<float>(host, kBuffered, 2);
  });
  for (int i = 0; i < 500; ++i) wrong_doubles += WrongInSquare<double>(host, kBuffered, 3);
  other.join();
  EXPECT_EQ(wrong_floats, 0);
  EXPECT_EQ(wrong_doubles, 0);
}

}  // namespace
