// Settings, CPU quotas and files.
#include <gmock/gmock.h>
#include <sched.h>

#include <list>

#include "core/cpu_count.h"
#include "core/file.h"
#include "core/settings.h"
#include "support/child.h"
#include "support/scratch.h"

namespace keyway::host {
namespace {

using keyway::testing::ReadFile, keyway::testing::ScopedVariable, keyway::testing::ScratchDir;
using ::testing::AllOf, ::testing::ElementsAre, ::testing::HasSubstr, ::testing::IsEmpty;

class SettingsTest : public ::testing::Test {
 protected:
  SettingsTest() {
    for (const char* name :
         {"KEYWAY_PLUGIN_PATH", "KEYWAY_EVIDENCE_PATH", "KEYWAY_CACHE_DIR", "KEYWAY_THREADS",
          "KEYWAY_HELPER", "KEYWAY_PROVIDER_OPTIONS", "XDG_CACHE_HOME", "HOME"}) {
      variables_.emplace_back(name, nullptr);
    }
  }

 private:
  std::list<ScopedVariable> variables_;
};

TEST_F(SettingsTest, TheApplicationOutranksTheEnvironmentAndMayIgnoreIt) {
  setenv("KEYWAY_PLUGIN_PATH", ":/a::relative:", 1);
  setenv("KEYWAY_THREADS", "5", 1);
  setenv("KEYWAY_HELPER", "never", 1);
  setenv("KEYWAY_PROVIDER_OPTIONS", "cpu.isa=avx2, blas.x=", 1);
  setenv("HOME", "/home/someone", 1);

  const Settings open = *Resolve({});
  EXPECT_EQ(open.threads, 5);
  EXPECT_EQ(open.helper, HelperMode::kNever);

  const Settings given = *Resolve({.plugin_dirs = {"/first"},
                                   .provider_options = {"cpu.isa=baseline"},
                                   .threads = 3,
                                   .helper = HelperMode::kInProcess});
  EXPECT_THAT(given.plugin_dirs, ElementsAre("/first", "/a", fs::current_path() / "relative"));
  EXPECT_THAT(given.provider_options, ElementsAre("cpu.isa=avx2", "blas.x=", "cpu.isa=baseline"));
  EXPECT_EQ(given.threads, 3);
  EXPECT_EQ(given.helper, HelperMode::kInProcess);

  const Settings deaf = *Resolve({.ignore_environment = true});
  EXPECT_THAT(deaf.plugin_dirs, IsEmpty());
  EXPECT_EQ(deaf.cache_dir, "");
  EXPECT_EQ(deaf.threads, UsableCpus());
  EXPECT_EQ(deaf.helper, HelperMode::kSpawn);
}

TEST_F(SettingsTest, FindsTheCacheAsXdgSays) {
  const struct {
    const char *variable, *value, *cache;
  } kSteps[] = {{"HOME", "", ""},
                {"HOME", "/home/someone", "/home/someone/.cache/keyway"},
                {"XDG_CACHE_HOME", "relative", "/home/someone/.cache/keyway"},
                {"XDG_CACHE_HOME", "/var/cache", "/var/cache/keyway"},
                {"KEYWAY_CACHE_DIR", "/mine", "/mine"}};
  for (const auto& step : kSteps) {
    setenv(step.variable, step.value, 1);
    EXPECT_EQ(Resolve({})->cache_dir, step.cache) << step.variable << '=' << step.value;
  }
}

TEST_F(SettingsTest, NamesAVariableWithABadValue) {
  const std::pair<const char*, const char*> kCases[] = {{"KEYWAY_THREADS", "four"},
                                                        {"KEYWAY_THREADS", "-1"},
                                                        {"KEYWAY_THREADS", "2.5"},
                                                        {"KEYWAY_THREADS", "99999999"},
                                                        {"KEYWAY_HELPER", "yes"},
                                                        {"KEYWAY_PROVIDER_OPTIONS", "isa=avx2"},
                                                        {"KEYWAY_PROVIDER_OPTIONS", "cpu.isa"},
                                                        {"KEYWAY_PROVIDER_OPTIONS", "eps=0.5"}};
  for (const auto& [name, value] : kCases) {
    const ScopedVariable variable(name, value);
    const Result<Settings> settings = Resolve({});
    ASSERT_FALSE(settings) << value;
    EXPECT_THAT(settings.error().message, AllOf(HasSubstr(name), HasSubstr(value)));
  }
}

TEST(CpuCountTest, TakesTheTightestQuota) {
  const struct {
    const char *name, *groups;
    std::vector<std::pair<const char*, const char*>> files;
    std::optional<int> limit;
  } kCases[] = {
      {"none", "0::/\n", {}, {}},
      {"v2 unlimited", "0::/a\n", {{"a/cpu.max", "max 100000\n"}}, {}},
      {"v2 rounds up", "0::/a\n", {{"a/cpu.max", "250000 100000\n"}}, 3},
      {"v2 ancestor",
       "0::/a/b\n",
       {{"a/b/cpu.max", "800000 100000\n"}, {"a/cpu.max", "200000 100000\n"}},
       2},
      {"v2 container", "0::/\n", {{"cpu.max", "1000 100000\n"}}, 1},
      {"v1 unlimited",
       "3:cpu:/\n",
       {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}},
       {}},
      {"v1 container",
       "5:cpuset:/docker/x\n4:cpu,cpuacct:/docker/x\n0::/\n",
       {{"cpu,cpuacct/cpu.cfs_quota_us", "400000\n"},
        {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}},
       4},
  };
  for (const auto& c : kCases) {
    const ScratchDir root;
    root.Write("proc/self/cgroup", c.groups);
    for (const auto& [name, text] : c.files) root.Write(fs::path("sys/fs/cgroup") / name, text);
    EXPECT_EQ(CgroupCpuLimit(root.path()), c.limit) << c.name;
  }
}

TEST(CpuCountTest, FollowsTheAffinityMask) {
  EXPECT_TRUE(keyway::testing::Succeeds(keyway::testing::StartChild([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof(one), &one) == 0 && UsableCpus() == 1;
  })));
}

TEST(FileTest, MapsRegularFilesAlone) {
  const ScratchDir scratch;
  EXPECT_EQ(MappedFile::Open(scratch.Write("some", "bytes"))->bytes, "bytes");
  EXPECT_EQ(MappedFile::Open(scratch.Write("empty", ""))->bytes, "");
  EXPECT_EQ(MappedFile::Open(scratch / "absent").error().code, KW_NOT_FOUND);
  EXPECT_THAT(MappedFile::Open(scratch.path()).error().message, HasSubstr("is a folder"));
}

TEST(FileTest, LeavesNoTraceUntilCommitted) {
  const ScratchDir scratch;
  const fs::path path = scratch.Write("file", "old");
  const std::string_view pieces[] = {"ne", "", "w"};
  ASSERT_TRUE(PendingFile::Write(path, pieces));
  EXPECT_EQ(ReadFile(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);

  const MappedFile reader = *MappedFile::Open(path);
  ASSERT_TRUE(PendingFile::Write(path, pieces)->Commit());
  EXPECT_EQ(ReadFile(path), "new");
  EXPECT_EQ(reader.bytes, "old");
}

TEST(FileTest, ReplacingKeepsLinksAndPermissions) {
  const ScratchDir scratch;
  const fs::path target = scratch.Write("target", "old"), link = scratch / "link";
  fs::permissions(target, fs::perms::owner_all);
  fs::create_symlink(target, link);
  ASSERT_TRUE(ReplaceFile(link, "new"));
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_EQ(ReadFile(target), "new");
  EXPECT_EQ(fs::status(target).permissions(), fs::perms::owner_all);
  EXPECT_THAT(ReplaceFile(scratch / "absent/file", "").error().message, HasSubstr("absent/file"));
}

}  // namespace
}  // namespace keyway::host
