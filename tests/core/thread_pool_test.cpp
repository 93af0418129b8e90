// The pool, through the services that providers see.
#include <gtest/gtest.h>

#include <algorithm>
#include <cfenv>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>

#include "core/services.h"
#include "support/child.h"

namespace keyway::host {
namespace {

using keyway::testing::StartChild, keyway::testing::Succeeds;

template <class Body>
void For(const Services& services, int64_t count, Body body) {
  const kw_task task = [](void* context, int64_t index, int32_t worker) {
    (*static_cast<Body*>(context))(index, worker);
  };
  services.abi()->parallel_for(services.abi(), count, task, &body);
}

// Whether a loop ran each task once, and never two at a time under one worker's number.
bool RunsEachOnce(const Services& services, int64_t count) {
  std::vector<int> runs(count);
  std::vector<std::atomic<bool>> busy(services.threads());
  std::atomic<bool> clashed = false;
  For(services, count, [&](int64_t index, int worker) {
    if (busy.at(worker).exchange(true)) clashed = true;
    ++runs.at(index);
    busy[worker] = false;
  });
  return !clashed && std::ranges::count(runs, 1) == count;
}

// Each worker's first task waits for all the others, which a kernel may not do.
template <class Body>
void OnEveryWorker(const Services& services, int64_t count, Body body) {
  std::atomic<int> arrived = 0;
  std::vector<char> seen(services.threads());
  For(services, count, [&](int64_t index, int worker) {
    if (std::exchange(seen[worker], 1) != 0) return;
    body(index, worker);
    for (++arrived; arrived < services.threads();) std::this_thread::yield();
  });
}

TEST(ThreadPoolTest, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 3, 7, 24}) {
    const Services services({.threads = threads});
    for (int round = 0; round < 20; ++round) {
      for (const int64_t count : {0, 1, 2, 3, 6, 7, 8, 25, 1000}) {
        ASSERT_TRUE(RunsEachOnce(services, count)) << count << " on " << threads;
      }
      if (round % 2 == 0) services.StandAside();
    }
  }
}

TEST(ThreadPoolTest, WakesEveryWorkerOntoItsOwnShare) {
  const Services services({.threads = 7});
  for (int round = 0; round < 20; ++round) {
    std::vector<int64_t> first(7);
    std::thread::id zeroth;
    OnEveryWorker(services, 30, [&](int64_t index, int worker) {
      first[worker] = index;
      if (worker == 0) zeroth = std::this_thread::get_id();
    });
    ASSERT_EQ(first, (std::vector<int64_t>{0, 5, 10, 14, 18, 22, 26}));
    ASSERT_EQ(zeroth, std::this_thread::get_id());
    services.StandAside();
  }
}

TEST(ThreadPoolTest, StealsTheShareOfAWorkerThatIsHeldUp) {
  const Services services({.threads = 2});
  std::atomic<int> finished = 0;
  For(services, 100, [&](int64_t index, int) {
    while (index == 0 && finished < 99) std::this_thread::yield();
    ++finished;
  });
  EXPECT_EQ(finished, 100);
}

TEST(ThreadPoolTest, Nests) {
  const Services services({.threads = 4});
  std::atomic<int> right = 0;
  For(services, 50, [&](int64_t, int) { right += RunsEachOnce(services, 37) ? 1 : 0; });
  EXPECT_EQ(right, 50);
}

TEST(ThreadPoolTest, ServesManyCallersWithNoMoreThreads) {
  const Services services({.threads = 4});
  std::mutex mutex;
  std::set<std::thread::id> workers;
  std::atomic<int> right = 0;
  std::vector<std::jthread> callers(64);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      const auto own = std::this_thread::get_id();
      for (int round = 0; round < 20; ++round) {
        right += RunsEachOnce(services, 100) ? 1 : 0;
        For(services, 8, [&](int64_t, int) {
          const std::lock_guard lock(mutex);
          if (std::this_thread::get_id() != own) workers.insert(std::this_thread::get_id());
        });
      }
    });
  }
  callers.clear();
  EXPECT_EQ(right, 64 * 20);
  EXPECT_LE(workers.size(), 3);
}

TEST(ThreadPoolTest, WorksInAChildForkedDuringALoop) {
  auto services = std::make_unique<Services>(Settings{.threads = 3});
  std::atomic<bool> started = false, stop = false;
  std::jthread caller([&] {
    For(*services, 3, [&](int64_t, int) {
      for (started = true; !stop;) std::this_thread::yield();
    });
  });
  while (!started) std::this_thread::yield();
  // One child starts workers of its own, and the other only ends.
  for (const bool runs : {true, false}) {
    EXPECT_TRUE(Succeeds(StartChild([&] {
      if (runs) OnEveryWorker(*services, 3, [](int64_t, int) {});
      const bool right = !runs || RunsEachOnce(*services, 100);
      services.reset();
      return right;
    })));
  }
  stop = true;
}

TEST(ThreadPoolTest, WorkersInheritNeitherRoundingNorSignals) {
  const Services services({.threads = 3});
  std::fesetround(FE_UPWARD);
  OnEveryWorker(services, 3, [](int64_t, int worker) {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    EXPECT_EQ(std::fegetround(), worker == 0 ? FE_UPWARD : FE_TONEAREST);
    EXPECT_EQ(sigismember(&blocked, SIGINT), worker == 0 ? 0 : 1);
    EXPECT_EQ(sigismember(&blocked, SIGSEGV), 0);
  });
  std::fesetround(FE_TONEAREST);
}

TEST(ServicesTest, UsesTheApplicationsExecutorLogAndFlag) {
  std::string logged;
  Services services({.threads = 4,
                     .executor =
                         [](int64_t count, kw_task task, void* context) {
                           while (count > 0) task(context, --count, 3);
                         },
                     .log = [&](int, std::string_view message) { logged = message; }});
  std::vector<int64_t> order;
  For(services, 3, [&](int64_t index, int worker) { order.push_back(10 * worker + index); });
  EXPECT_EQ(order, (std::vector<int64_t>{32, 31, 30}));

  const kw_services* abi = services.abi();
  abi->log(abi, KW_LOG_INFO, "hello");
  EXPECT_EQ(logged, "hello");
  EXPECT_EQ(abi->cancelled(abi), 0);
  services.SetCancelled(true);
  EXPECT_NE(abi->cancelled(abi), 0);

  void* const memory = abi->allocate(abi, 1);
  EXPECT_TRUE(memory != nullptr && reinterpret_cast<uintptr_t>(memory) % 64 == 0);
  abi->deallocate(abi, memory);
}

}  // namespace
}  // namespace keyway::host
