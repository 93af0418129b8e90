// What the loader takes from the machine: its cache, its helper process and its CPU.
#include <sys/prctl.h>

#include <csignal>
#include <thread>

#include "core/text.h"
#include "fixture.h"
#include "loader/cpu.h"
#include "loader/trial.h"
#include "support/child.h"

namespace keyway::host {
namespace {

using keyway::testing::StartChild, keyway::testing::Succeeds;
using namespace std::chrono_literals;

// ---- The cache ----

TEST_F(LoaderTest, CacheFallsBackOnEvidenceFolders) {
  settings_.evidence_dirs = {scratch_ / "absent", scratch_ / "shipped"};
  const Cache cache(settings_);
  EXPECT_EQ(cache.Read("kind/a"), std::nullopt);
  ASSERT_TRUE(Cache::WriteTo(scratch_ / "shipped", "kind/a", "shipped\nbytes"));
  EXPECT_EQ(cache.Read("kind/a"), "shipped\nbytes");
  cache.Write("kind/a", "");
  EXPECT_EQ(cache.Read("kind/a"), "");
  cache.Remove("kind/a");
  cache.Remove("kind/a");
  EXPECT_EQ(cache.Read("kind/a"), "shipped\nbytes");
  EXPECT_THAT(log_, IsEmpty());
}

TEST_F(LoaderTest, CacheMissesOnAnyDamage) {
  const Cache cache(settings_);
  cache.Write("a", "some record");
  const std::string whole = ReadFile(settings_.cache_dir / "a");
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string flipped = whole;
    flipped[i] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, i)}) {
      scratch_.Write("cache/a", damaged);
      EXPECT_EQ(cache.Read("a"), std::nullopt) << damaged;
    }
  }
  scratch_.Write("cache/b", whole);
  EXPECT_EQ(cache.Read("b"), std::nullopt);
  EXPECT_THAT(log_, SizeIs(1));
}

TEST_F(LoaderTest, WorksWithACorruptCacheSaysSoOnceAndMendsIt) {
  const fs::path path = Install("good");
  Install("stripped");
  Open();
  for (const auto& entry : fs::recursive_directory_iterator(settings_.cache_dir)) {
    if (entry.is_regular_file()) fs::resize_file(entry, entry.file_size() / 2);
  }
  ExpectServes(At(Open(), path));
  Open();
  EXPECT_THAT(log_, ElementsAre(HasSubstr("corrupt")));
}

TEST_F(LoaderTest, WorksWithACacheThatCannotBeWrittenAndSaysSoOnce) {
  // Permissions would not stop root.
  settings_.cache_dir = scratch_.Write("file", "") / "cache";
  const fs::path path = Install("good");
  Install("stripped");
  ExpectServes(At(Open(), path));
  EXPECT_THAT(log_,
              ElementsAre(AllOf(HasSubstr(settings_.cache_dir), HasSubstr("KEYWAY_CACHE_DIR"))));
}

TEST_F(LoaderTest, WorksWithNoHomeAndSaysSoOnce) {
  const ScopedVariable home("HOME", nullptr), base("XDG_CACHE_HOME", nullptr),
      own("KEYWAY_CACHE_DIR", nullptr);
  settings_.ignore_environment = false;
  settings_.cache_dir.clear();
  const fs::path path = Install("good");
  Install("stripped");
  ExpectServes(At(Open(), path));
  EXPECT_THAT(log_, ElementsAre(HasSubstr("HOME")));
}

TEST_F(LoaderTest, SixteenProcessesStartOnOneCache) {
  Install("good");
  std::vector<pid_t> children(16);
  for (pid_t& child : children) {
    child = StartChild([&] { return Open().FindProvider("good") && log_.empty(); });
  }
  for (const pid_t child : children) EXPECT_TRUE(Succeeds(child));
  Loads();
  EXPECT_TRUE(Open().FindProvider("good"));
  EXPECT_THAT(Loads(), IsEmpty());
  EXPECT_THAT(log_, IsEmpty());
}

TEST_F(LoaderTest, CacheStaysWholeWhenAWriterIsKilled) {
  const Cache cache(settings_);
  const std::array records = {std::string(1 << 18, 'a'), std::string(1 << 19, 'b')};
  cache.Write("record", records[0]);
  const auto whole = [&] {
    return std::ranges::count(records, cache.Read("record").value_or("")) == 1;
  };
  for (int round = 0; round < 8; ++round) {
    const pid_t writer = StartChild([&]() -> bool {
      for (size_t i = 0;; ++i) cache.Write("record", records[i % 2]);
    });
    for (int read = 0; read < 20 * (round + 1); ++read) EXPECT_TRUE(whole());
    kill(writer, SIGKILL);
    EXPECT_FALSE(Succeeds(writer));
    EXPECT_TRUE(whole());
  }
}

TEST_F(LoaderTest, RemembersALargeFilesHashOnlyWhileItsStampStays) {
  const Cache cache(settings_);
  LibraryFile library =
      *LibraryFile::Open(scratch_.Write("large.so", Built("good") + std::string(1 << 20, 'a')));
  library.changed_unix_seconds = 0;
  const std::string hash = library.ContentHash(&cache);
  EXPECT_EQ(hash, library.ContentHash(nullptr));
  library.file.bytes.remove_suffix(1);
  EXPECT_EQ(library.ContentHash(&cache), hash);
  library.stamp += '0';
  EXPECT_NE(library.ContentHash(&cache), hash);
}

// ---- The helper ----

TEST(HelperProcessTest, ReportsAnEndWithWhatWasPrinted) {
  const auto helper = *HelperProcess::Spawn("dance");
  EXPECT_THAT(helper->Receive(60s).error().message,
              AllOf(HasSubstr("exited with status 2"), HasSubstr("dance")));
  EXPECT_FALSE(helper->alive());
  EXPECT_FALSE(helper->Send("anyone there?"));
}

TEST(HelperProcessTest, SendingToOneThatEndedRaisesNoSignal) {
  const auto helper = *HelperProcess::Spawn("dance");
  EXPECT_THAT(helper->Send(std::string(1 << 24, 'x'), 60s).error().message, HasSubstr("exited"));
}

TEST(HelperProcessTest, StopsWaitingWhenCancelled) {
  bool cancelled = false;
  const auto helper = *HelperProcess::Spawn(kTrialMode, [&] { return cancelled; });
  ASSERT_TRUE(helper->Receive(60s));
  cancelled = true;
  EXPECT_EQ(helper->Receive(60s).error().code, KW_CANCELLED);
}

TEST(HelperProcessTest, OutlivesTheThreadThatStartedItAndAForkedCopy) {
  std::unique_ptr<HelperProcess> helper;
  std::thread([&] {
    helper = *HelperProcess::Spawn(kTrialMode);
    EXPECT_TRUE(helper->Receive(60s));
  }).join();
  EXPECT_TRUE(Succeeds(StartChild([&] { return !std::exchange(helper, nullptr)->alive(); })));
  ASSERT_TRUE(helper->Send(""));
  EXPECT_TRUE(helper->Receive(60s));
}

TEST_F(LoaderTest, AHungHelperHasItsOwnGroupAndEndsWithItsHost) {
  Install("hang_at_load");
  // The orphan then becomes ours to wait for.
  ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  const pid_t host = StartChild([&] { return Open().providers().empty(); });
  std::error_code absent;
  for (int i = 0; i < 6000 && (fs::file_size(scratch_ / "marker", absent) == 0 || absent); ++i) {
    std::this_thread::sleep_for(10ms);
  }
  const pid_t helper = Loads().at(0);
  EXPECT_EQ(getpgid(helper), helper);
  kill(host, SIGKILL);
  EXPECT_FALSE(Succeeds(host));
  EXPECT_EQ(waitpid(helper, nullptr, 0), helper);
  prctl(PR_SET_CHILD_SUBREAPER, 0);
}

TEST_F(LoaderTest, TriesPacksForAnApplicationWithNoStreamsThatIgnoresChildren) {
  const fs::path good = Install("good"), crash = Install("crash_at_load");
  EXPECT_TRUE(Succeeds(StartChild([&] {
    for (int stream = 0; stream < 3; ++stream) close(stream);
    std::signal(SIGCHLD, SIG_IGN);
    const Registry& registry = Open();
    return At(registry, good).variant == "plain" && At(registry, crash).reason_type == "Crashed";
  })));
}

// ---- The CPU ----

TEST(CpuTest, AgreesWithLinux) {
  const std::string info = ReadFile("/proc/cpuinfo");
  const std::vector<std::string_view> flags = Split(info, " \n");
  for (const std::string name : {"sse2",        "ssse3",         "sse4_1",
                                 "sse4_2",      "sse4a",         "popcnt",
                                 "movbe",       "bmi2",          "gfni",
                                 "avx",         "avx2",          "fma",
                                 "f16c",        "fma4",          "xop",
                                 "avx_vnni",    "avx512f",       "avx512dq",
                                 "avx512cd",    "avx512bw",      "avx512vl",
                                 "avx512er",    "avx512vbmi",    "avx512_vbmi2",
                                 "avx512_vnni", "avx512_bitalg", "avx512_vpopcntdq",
                                 "avx512_bf16", "avx512_fp16",   "amx_tile",
                                 "amx_int8",    "amx_bf16",      "asimd",
                                 "asimddp",     "sve",           "sve2",
                                 "i8mm",        "bf16"}) {
    const Status usable = Cpu::This().Require({&name, 1});
    EXPECT_EQ(static_cast<bool>(usable), std::ranges::count(flags, name) > 0) << name;
    if (!usable) {
      EXPECT_THAT(usable.error().message, Not(HasSubstr("does not know")));
    }
  }
}

TEST(CpuTest, RefusesAFeatureThatTheSystemHasOff) {
  Cpu cpu;
  cpu.reported.words.fill(~uint64_t{0});
  cpu.reported.xcr0 = 0x7;  // x87, SSE and AVX registers.
  const std::vector<std::string> avx2 = {"sse4.2", "avx2"}, avx512 = {"avx2", "avx512f"};
  EXPECT_TRUE(cpu.Require(avx2));
  EXPECT_THAT(cpu.Require(avx512).error().message,
              AllOf(HasSubstr("avx512f"), HasSubstr("operating system")));
  const std::string without = cpu.Identity();
  cpu.reported.xcr0 = 0xE7;
  EXPECT_TRUE(cpu.Require(avx512));
  EXPECT_NE(cpu.Identity(), without);
}

}  // namespace
}  // namespace keyway::host
