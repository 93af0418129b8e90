// A plugin directory and a cache of the test's own, and registries opened on them.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <list>
#include <sstream>

#include "loader/registry.h"
#include "support/scratch.h"

namespace keyway::host {

using keyway::testing::ReadFile, keyway::testing::ScopedVariable, keyway::testing::ScratchDir;
using ::testing::AllOf, ::testing::Contains, ::testing::Each, ::testing::ElementsAre,
    ::testing::HasSubstr, ::testing::IsEmpty, ::testing::Not, ::testing::SizeIs;

class LoaderTest : public ::testing::Test {
 protected:
  LoaderTest() {
    settings_.plugin_dirs = {scratch_ / "plugins"};
    settings_.cache_dir = scratch_ / "cache";
    settings_.ignore_environment = true;
    settings_.threads = 2;
    settings_.log = [this](int, std::string_view message) { log_.emplace_back(message); };
    fs::create_directory(scratch_ / "plugins");
  }

  // The bytes of a library that packs/CMakeLists.txt builds.
  static std::string Built(const std::string& name) {
    return ReadFile(fs::path(PACKS_DIR) / (name + ".so"));
  }
  fs::path Install(const std::string& name, const fs::path& folder = "plugins") const {
    return scratch_.Write(folder / (name + ".so"), Built(name));
  }

  // It lasts until the test ends.
  const Registry& Open() {
    const Settings settings = *Resolve(settings_);
    auto registry = Registry::Open(settings, services_.emplace_back(settings));
    if (!registry) throw std::runtime_error(registry.error().message);
    return *registries_.emplace_back(*std::move(registry));
  }

  static const Provider& At(const Registry& registry, const fs::path& path) {
    for (const auto& provider : registry.providers()) {
      if (provider->path == path) return *provider;
    }
    throw std::runtime_error(path.string() + " is not listed");
  }

  // Its first kernel is relu for f32, and must give the right answer.
  static void ExpectServes(const Provider& provider) {
    ASSERT_EQ(Name(provider.status), "loaded") << provider.reason;
    ASSERT_THAT(provider.kernels, Not(IsEmpty()));
    const Result<LinkedKernel> linked = provider.Link(provider.kernels[0]);
    ASSERT_TRUE(linked) << linked.error().message;
    std::array<float, 3> x = {-1, 0.5, 2}, y = {};
    const kw_tensor in = *MakeTensor(KW_F32, Dims{3}, x.data()),
                    out = *MakeTensor(KW_F32, Dims{3}, y.data());
    const std::array operands = {&in, &out};
    const kw_call call{sizeof(kw_call), 1, 1, 0, operands.data(), &operands[1]};
    EXPECT_EQ(linked->functions.run(&call), KW_OK);
    EXPECT_THAT(y, ElementsAre(0, 0.5, 2));
  }

  // The library at `path` is not in use, for that reason, and a good one beside it still serves.
  const Provider& ExpectRefused(const fs::path& path, std::string_view status,
                                std::string_view type, const std::vector<std::string>& words) {
    const fs::path good = Install("stripped");
    const Registry& registry = Open();
    const Provider& provider = At(registry, path);
    EXPECT_EQ(Name(provider.status), status) << provider.reason;
    EXPECT_EQ(provider.reason_type, type) << provider.reason;
    EXPECT_THAT(provider.reason, ::testing::StartsWith(path.string() + ": "));
    for (const std::string& word : words) EXPECT_THAT(provider.reason, HasSubstr(word));
    EXPECT_THAT(provider.kernels, IsEmpty());
    ExpectServes(At(registry, good));
    return provider;
  }

  // The processes in which a test library's constructor has run since the last call.
  std::vector<pid_t> Loads() const {
    std::istringstream lines(ReadFile(marker_));
    fs::remove(marker_);
    return {std::istream_iterator<pid_t>(lines), {}};
  }

  ScratchDir scratch_;
  Settings settings_;
  std::vector<std::string> log_;

 private:
  fs::path marker_ = scratch_ / "marker";
  ScopedVariable marker_variable_{"KEYWAY_TEST_MARKER", marker_.c_str()};
  std::list<Services> services_;
  std::list<std::unique_ptr<Registry>> registries_;
};

}  // namespace keyway::host
