// Where providers are found, which of them count, and when their code runs.
#include "fixture.h"

#include "core/text.h"
#include "loader/pack_reader.h"

namespace keyway::host {
namespace {

TEST_F(LoaderTest, HasTheReferenceWithNoPluginAtAll) {
  const Services services(settings_);
  const auto registry = Registry::OpenOnly({}, settings_, services);
  ASSERT_TRUE(registry);
  ASSERT_THAT((*registry)->providers(), SizeIs(1));
  EXPECT_EQ((*registry)->reference().name, "reference");
  EXPECT_THAT((*registry)->reference().warnings, IsEmpty());
  EXPECT_THAT((*registry)->Alternatives(
                  {*(*registry)->catalogue().Find("relu"), KW_DEVICE_CPU, {KW_F64, KW_F64}}),
              SizeIs(1));
}

TEST_F(LoaderTest, LinksEveryBundledKernel) {
  for (const auto& provider : Open().providers()) {
    EXPECT_NE(Name(provider->status), "rejected") << provider->reason;
    EXPECT_THAT(provider->warnings, IsEmpty());
    for (const Kernel& kernel : provider->kernels) {
      const Result<LinkedKernel> linked = provider->Link(kernel);
      ASSERT_TRUE(linked || kernel.claim->describe_only) << linked.error().message;
    }
  }
}

TEST_F(LoaderTest, OrdersAlternativesByPriorityAndThenName) {
  for (const char* pack : {"stripped", "good", "ranked"}) Install(pack);
  const Registry& registry = Open();
  const Op& relu = **registry.catalogue().Find("relu");
  const auto names = Collect(registry.Alternatives({&relu, KW_DEVICE_CPU, {KW_F32, KW_F32}}),
                             [](const Kernel* kernel) { return kernel->provider->name; });
  ASSERT_GE(names.size(), 4);
  EXPECT_THAT(std::span(names).first(3), ElementsAre("ranked", "good", "stripped"));
  EXPECT_EQ(names.back(), "reference");

  const Kernel& described = *registry.KernelsOf(relu).front();
  EXPECT_EQ(described.Name(), "ranked:some_day_f32");
  EXPECT_FALSE(described.provider->Link(described));
}

TEST_F(LoaderTest, ExplainsAProviderThatCannotBeFound) {
  Install("typo");
  Install("good");
  const Registry& registry = Open();
  EXPECT_TRUE(registry.FindProvider("good"));
  EXPECT_THAT(registry.FindProvider("typo").error().message, HasSubstr("UnknownEntryPoint"));
  EXPECT_THAT(registry.FindProvider("goood").error().message, HasSubstr("did you mean \"good\""));
}

TEST_F(LoaderTest, ShadowsAllButTheFirstOfOneName) {
  const fs::path first = Install("good"), copy = Install("good", "later");
  const fs::path link = scratch_ / "plugins/link.so", namesake = Install("good_rebuilt");
  fs::create_symlink(first, link);
  settings_.plugin_dirs.insert(settings_.plugin_dirs.end(),
                               {scratch_ / "later", scratch_ / "plugins/"});
  for (const fs::path& path : {copy, link, namesake})
    ExpectRefused(path, "skipped", "Shadowed", {first});
  const Registry& registry = Open();
  ExpectServes(At(registry, first));
  EXPECT_EQ(std::ranges::count(registry.providers(), first, &Provider::path), 1);
}

TEST_F(LoaderTest, ShadowsInSearchOrderWhenTheFirstHasUnknownKernels) {
  const fs::path first = Install("partly_unknown"), second = Install("partly_unknown", "later");
  settings_.plugin_dirs.push_back(scratch_ / "later");
  ExpectRefused(second, "skipped", "Shadowed", {first});
}

TEST_F(LoaderTest, RegistersOwnOpsUnlessThePackIsRejected) {
  for (const char* pack : {"other_cpu", "unavailable", "typo", "crash_at_load"}) Install(pack);
  const Catalogue& catalogue = Open().catalogue();
  EXPECT_TRUE(catalogue.Find("other_cpu.ramp"));
  EXPECT_TRUE(catalogue.Find("unavailable.ramp"));
  EXPECT_FALSE(catalogue.Find("typo.ramp"));
  EXPECT_FALSE(catalogue.Find("crash_at_load.ramp"));
}

TEST_F(LoaderTest, ServesAnOpThatALaterPackDefines) {
  const fs::path borrower = Install("borrower");
  Install("definer");
  const Provider& provider = At(Open(), borrower);
  ExpectServes(provider);
  EXPECT_THAT(provider.warnings, IsEmpty());
}

TEST_F(LoaderTest, TakesASingleLibraryAndWarnsOfAMissingFolder) {
  const fs::path path = Install("good", "elsewhere");
  Install("crash_at_load", "elsewhere");
  settings_.plugin_dirs = {path, scratch_ / "nowhere"};
  const Registry& registry = Open();
  ExpectServes(At(registry, path));
  EXPECT_EQ(registry.FindProvider("crash_at_load").error().code, KW_NOT_FOUND);
  EXPECT_THAT(log_, ElementsAre(HasSubstr("nowhere")));
}

TEST_F(LoaderTest, NeverLooksInTheWorkingDirectory) {
  Install("good", "here");
  Install("good", "here/keyway/providers");
  const ScopedVariable path("KEYWAY_PLUGIN_PATH", "::"), data("XDG_DATA_HOME", "."),
      home("HOME", "");
  settings_.ignore_environment = false;
  const fs::path before = fs::current_path();
  fs::current_path(scratch_ / "here");
  EXPECT_FALSE(Open().FindProvider("good"));
  path.Set(".");
  EXPECT_TRUE(Open().FindProvider("good"));
  fs::current_path(before);
}

TEST_F(LoaderTest, LoadsFromAFolderThatAnyoneCanWriteOnlyIfNamed) {
  const ScopedVariable data("XDG_DATA_HOME", scratch_.path().c_str());
  settings_.ignore_environment = false;
  const fs::path path = Install("good", "keyway/providers");
  fs::permissions(path, fs::perms::owner_all);
  fs::permissions(path.parent_path(), fs::perms::owner_all);
  EXPECT_TRUE(Open().FindProvider("good"));

  fs::permissions(path.parent_path(), fs::perms::all | fs::perms::sticky_bit);
  ExpectRefused(path, "rejected", "UnsafeLocation", {"any user can write", "--plugin-dir"});
  settings_.plugin_dirs.push_back(path.parent_path());
  ExpectServes(At(Open(), path));
}

TEST_F(LoaderTest, ReadsAPackWithoutRunningIt) {
  Catalogue catalogue = BundledCatalogue();
  const Result<Pack> pack = ReadPack(Install("crash_at_load"), catalogue);
  ASSERT_TRUE(pack) << pack.error().message;
  EXPECT_THAT(pack->claims, SizeIs(1));
  EXPECT_TRUE(catalogue.Find("crash_at_load.ramp"));
  EXPECT_THAT(Loads(), IsEmpty());

  const Error error = ReadPack(Install("corrupt"), catalogue).error();
  EXPECT_EQ(error.code, KW_BAD_DATA);
  EXPECT_THAT(error.message, HasSubstr("corrupt.so: "));
}

// ---- The trial ----

TEST_F(LoaderTest, TriesOnFirstSightAndLoadsOnFirstUse) {
  const fs::path path = Install("good");
  Open();
  EXPECT_THAT(Loads(), ElementsAre(Not(getpid())));
  const Provider& provider = At(Open(), path);
  EXPECT_EQ(provider.variant, "plain");
  EXPECT_THAT(Loads(), IsEmpty());
  ExpectServes(provider);
  EXPECT_THAT(Loads(), ElementsAre(getpid()));
}

TEST_F(LoaderTest, RemembersACrash) {
  const fs::path path = Install("crash_at_load");
  Open();
  Loads();
  EXPECT_EQ(At(Open(), path).reason_type, "Crashed");
  EXPECT_THAT(Loads(), IsEmpty());
}

TEST_F(LoaderTest, TriesAgainWhenOptionsOrTheEnvironmentChange) {
  const fs::path path = Install("good");
  const std::string plain = At(Open(), path).context_hash;
  {
    const ScopedVariable variant("KEYWAY_TEST_VARIANT", "steered");
    const Provider& steered = At(Open(), path);
    EXPECT_EQ(steered.variant, "steered");
    EXPECT_NE(steered.context_hash, plain);
  }
  EXPECT_EQ(At(Open(), path).context_hash, plain);

  settings_.provider_options = {"good.mode=quick", "goood.mode=slow"};
  const Provider& optioned = At(Open(), path);
  EXPECT_EQ(optioned.variant, "mode=quick");
  EXPECT_NE(optioned.context_hash, plain);
  EXPECT_THAT(log_, ElementsAre(AllOf(HasSubstr("goood.mode=slow"), HasSubstr("\"good\""))));
}

TEST_F(LoaderTest, FollowsTheLibrariesThatAPackLinks) {
  const fs::path path = Install("dependent");
  EXPECT_EQ(At(Open(), path).reason_type, "MissingLibrary");
  const fs::path dependency = Install("libdependency");
  const Provider& first = At(Open(), path);
  EXPECT_EQ(first.variant, "1");

  scratch_.Write(dependency, Built("libdependency_2"));
  const Provider& second = At(Open(), path);
  EXPECT_EQ(second.variant, "2");
  EXPECT_NE(second.context_hash, first.context_hash);

  // A copy elsewhere does not have the first one's neighbour.
  settings_.plugin_dirs = {Install("dependent", "alone")};
  EXPECT_EQ(At(Open(), settings_.plugin_dirs[0]).reason_type, "MissingLibrary");
}

TEST_F(LoaderTest, TakesANewBuildAsANewProvider) {
  const fs::path path = Install("good");
  const Provider &used = At(Open(), path), &unused = At(Open(), path);
  ExpectServes(used);

  scratch_.Write(path, Built("good_rebuilt"));
  const Provider& rebuilt = At(Open(), path);
  EXPECT_EQ(rebuilt.variant, "second");
  EXPECT_NE(rebuilt.kernels[0].Revision(), used.kernels[0].Revision());
  // Linking checks the variant, so this fails if dlopen() hands back the old build.
  ExpectServes(rebuilt);
  ExpectServes(used);
  EXPECT_THAT(unused.Link(unused.kernels[0]).error().message, HasSubstr("was replaced"));
}

TEST_F(LoaderTest, WithNoHelperChecksEntryPointsOnLinking) {
  settings_.helper = HelperMode::kNever;
  const fs::path good = Install("good"), typo = Install("typo");
  const Registry& registry = Open();
  EXPECT_THAT(Loads(), IsEmpty());
  EXPECT_EQ(At(registry, good).variant, "");
  ExpectServes(At(registry, good));
  const Provider& provider = At(registry, typo);
  EXPECT_THAT(provider.Link(provider.kernels[0]).error().message, HasSubstr("\"rellu_f32\""));
}

TEST_F(LoaderTest, WithNoHelperUsesExportedTrialsWhereverThePackLies) {
  Install("libdependency");
  const fs::path path = Install("dependent");
  const Registry& exporter = Open();
  ASSERT_TRUE(exporter.ExportTrials(scratch_ / "evidence"));

  fs::rename(scratch_ / "plugins", scratch_ / "image");
  settings_.plugin_dirs = {scratch_ / "image"};
  settings_.evidence_dirs = {scratch_ / "evidence"};
  settings_.cache_dir.clear();
  settings_.helper = HelperMode::kNever;
  const Provider& shipped = At(Open(), scratch_ / "image/dependent.so");
  EXPECT_EQ(shipped.variant, "1");
  EXPECT_EQ(shipped.context_hash, At(exporter, path).context_hash);
}

}  // namespace
}  // namespace keyway::host
