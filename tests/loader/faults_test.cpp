// Libraries that are broken, foreign or badly behaved. The host stays up and says what is wrong.
#include <dlfcn.h>
#include <elf.h>
#include <sys/stat.h>

#include <cfloat>
#include <cstring>
#include <random>

#include "core/float_mode.h"
#include "fixture.h"
#include "loader/elf_file.h"

namespace keyway::host {
namespace {

template <class T>
std::string Patched(std::string bytes, size_t offset, T value) {
  std::memcpy(&bytes[offset], &value, sizeof(value));
  return bytes;
}

TEST_F(LoaderTest, SaysWhatAFileIsIfNotALibrary) {
  const std::string good = Built("good");
  const struct {
    std::string bytes;
    const char *type, *cause;
  } kCases[] = {
      {"", "NotALibrary", "is empty"},
      {"INPUT(libfoo.so.1)\n", "NotALibrary", "is text"},
      {std::string("MZ\x90\0\3\0", 6), "NotALibrary", "another format"},
      {good.substr(0, 20), "Truncated", "ends after 20 bytes"},
      {good.substr(0, good.size() / 2), "Truncated", "is truncated"},
      {Patched<Elf64_Half>(good, offsetof(Elf64_Ehdr, e_machine), EM_RISCV), "WrongArchitecture",
       "RISC-V"},
      {Patched<char>(good, EI_CLASS, ELFCLASS32), "WrongArchitecture", "32-bit"},
      {Patched<Elf64_Half>(good, offsetof(Elf64_Ehdr, e_type), ET_REL), "NotALibrary",
       "object file"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.cause);
    ExpectRefused(scratch_.Write("plugins/bad.so", c.bytes), "rejected", c.type, {c.cause});
  }
}

TEST_F(LoaderTest, SaysWhatAPathIsIfNotAFile) {
  fs::create_symlink("gone.so.1", scratch_ / "plugins/link.so");
  fs::create_directory(scratch_ / "plugins/folder.so");
  ASSERT_EQ(mkfifo((scratch_ / "plugins/pipe.so").c_str(), 0600), 0);
  ExpectRefused(scratch_ / "plugins/link.so", "rejected", "Unreadable",
                {"dangling link to gone.so.1"});
  ExpectRefused(scratch_ / "plugins/folder.so", "rejected", "NotALibrary", {"is a folder"});
  ExpectRefused(scratch_ / "plugins/pipe.so", "rejected", "NotALibrary", {"is a pipe"});
}

TEST_F(LoaderTest, RefusesEveryTruncation) {
  const std::string good = Built("good");
  ASSERT_TRUE(ElfFile::Read(good));
  for (size_t size = 0; size < good.size(); size += 1 + size / 200) {
    ASSERT_FALSE(ElfFile::Read(good.substr(0, size))) << size;
  }
}

TEST_F(LoaderTest, ReadsOnlyWithinADamagedFile) {
  const std::string good = Built("good");
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string bytes = good;
    // Headers and notes are at the start, and the section table is at the end.
    for (int flip = 0; flip < 4; ++flip) {
      const size_t offset = random() % 2048;
      bytes[round % 2 == 0 ? offset : bytes.size() - 1 - offset] = static_cast<char>(random());
    }
    const Result<ElfFile> elf = ElfFile::Read(bytes);
    if (!elf || !elf->contracts) continue;
    ASSERT_FALSE(elf->Exports("a name that it never had"));
    ASSERT_GE(elf->contracts->data(), bytes.data());
    ASSERT_LE(elf->contracts->data() + elf->contracts->size(), bytes.data() + bytes.size());
  }
}

TEST_F(LoaderTest, RunsNoCodeOfALibraryThatItsNoteRulesOut) {
  for (const char* name :
       {"libdependency", "other_cpu", "next_major", "unknown_feature", "corrupt", "bound_twice"}) {
    Install(name);
  }
  Open();
  EXPECT_THAT(Loads(), IsEmpty());
}

TEST_F(LoaderTest, RefusesEachFaultyPackWithItsReason) {
  const struct {
    const char *pack, *status, *type;
    std::vector<std::string> words;
  } kCases[] = {
      {"libdependency", "skipped", "NotAProvider", {"no contracts"}},
      {"dependent", "rejected", "MissingLibrary", {"libdependency.so", "install"}},
      {"unresolved", "rejected", "MissingSymbol", {"dependency_version"}},
      {"other_cpu", "skipped", "UnsupportedCpu", {"this CPU lacks"}},
      {"unavailable", "skipped", "Unavailable", {"no accelerator is plugged in"}},
      {"crash_at_load", "rejected", "Crashed", {"SIGSEGV"}},
      {"crash_at_entry", "rejected", "Crashed", {"SIGSEGV"}},
      {"crash_at_create", "rejected", "Crashed", {"SIGSEGV"}},
      {"quit_at_load", "rejected", "Crashed", {"exited with status 3", "no licence found"}},
      {"quit_at_entry", "rejected", "Crashed", {"exited with status 3", "no licence found"}},
      {"throw_at_load", "rejected", "Crashed", {"SIGABRT", "bad weather"}},
      {"throw_at_entry", "rejected", "Crashed", {"threw", "bad weather"}},
      {"null_entry", "rejected", "BadProvider", {"returns NULL"}},
      {"no_run", "rejected", "BadProvider", {"position 0"}},
      {"next_major", "rejected", "AbiMismatch", {"ABI 2.0", "speaks 1."}},
      {"next_major_entry", "rejected", "AbiMismatch", {"ABI 2.", "speaks 1."}},
      {"unknown_feature", "rejected", "UnknownFeature", {"\"teleport\"", "upgrade"}},
      {"unknown_cpu_feature", "rejected", "UnknownFeature", {"\"avx521f\"", "\"avx512f\""}},
      {"corrupt", "rejected", "BadContracts", {"corrupt"}},
      {"oversized", "rejected", "LimitExceeded", {"16 MiB"}},
      {"two_faced", "rejected", "ContractMismatch", {"ELF note"}},
      {"forbidden_key", "rejected", "BadContracts", {"bool"}},
      {"typo", "rejected", "UnknownEntryPoint", {"\"rellu_f32\"", "did you mean \"relu_f32\""}},
      {"bound_twice", "rejected", "DuplicateKernel", {"relu_f32", "relu(f32, f32)"}},
      {"registered_twice", "rejected", "DuplicateKernel", {"relu_f32"}},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.pack);
    const fs::path path = Install(c.pack);
    ExpectRefused(path, c.status, c.type, c.words);
    fs::remove(path);
  }
}

TEST_F(LoaderTest, RejectsAPackThatHangs) {
  // The others are tried first, with all the time that they need.
  const ScopedVariable data("XDG_DATA_HOME", scratch_.path().c_str()),
      timeout("KEYWAY_LOAD_TIMEOUT", "0.2");
  Install("stripped");
  Open();
  settings_.ignore_environment = false;
  for (const char* pack : {"hang_at_load", "hang_at_entry"}) {
    ExpectRefused(Install(pack), "rejected", "TimedOut", {"within 0.2 s"});
  }
  for (const pid_t pid : Loads())
    EXPECT_TRUE(pid == getpid() || kill(pid, 0) != 0) << "it lives on";
}

TEST_F(LoaderTest, RejectsANoteThatOverrunsItsSegment) {
  const std::string good = Built("good");
  const size_t size_field = good.find(std::string(KW_NOTE_NAME, sizeof(KW_NOTE_NAME))) - 8;
  const fs::path path =
      scratch_.Write("plugins/bad.so", Patched<uint32_t>(good, size_field, 0xFFFFFFF0));
  ExpectRefused(path, "rejected", "BadContracts", {"corrupt"});
}

TEST_F(LoaderTest, RejectsBlasByNameWithoutItsLibrary) {
  std::string blas = ReadFile(InstallPrefix() / "lib/keyway/providers/blas.so");
  if (blas.empty()) GTEST_SKIP() << "the blas provider was not built";
  const ElfFile elf = *ElfFile::Read(blas);
  const auto needed =
      std::ranges::find_if(elf.needed, [](auto name) { return name.find("blas") != name.npos; });
  ASSERT_NE(needed, elf.needed.end());
  blas[needed->data() - blas.data()] = 'X';
  const Provider& provider = ExpectRefused(scratch_.Write("plugins/blas.so", blas), "rejected",
                                           "MissingLibrary", {std::string(*needed)});
  EXPECT_EQ(provider.name, "blas");
}

TEST_F(LoaderTest, SkipsJustTheKernelsThatItCannotUse) {
  const fs::path unknown = Install("partly_unknown"), other_cpu = Install("one_for_other_cpu");
  const Registry& registry = Open();
  for (const fs::path& path : {unknown, other_cpu}) {
    ExpectServes(At(registry, path));
    EXPECT_THAT(At(registry, path).kernels, SizeIs(1));
  }
  EXPECT_THAT(At(registry, unknown).warnings,
              ElementsAre(HasSubstr("warp_drive"), HasSubstr("f128")));
  EXPECT_THAT(At(registry, other_cpu).warnings, ElementsAre(HasSubstr("this CPU lacks")));
}

TEST_F(LoaderTest, ReadsNothingPastAStatedSize) {
  for (const char* pack : {"older", "newer"}) {
    const fs::path path = Install(pack);
    const Provider& provider = At(Open(), path);
    ASSERT_NO_FATAL_FAILURE(ExpectServes(provider));
    const kw_kernel functions = provider.Link(provider.kernels[0])->functions;
    EXPECT_TRUE(functions.prepare == nullptr && functions.release == nullptr &&
                functions.pack == nullptr);
    EXPECT_EQ(*provider.Extension("anything"), nullptr);
  }
}

TEST_F(LoaderTest, LoadsALibraryWithNoSectionTable) {
  const std::string bare = Patched<Elf64_Half>(Built("good"), offsetof(Elf64_Ehdr, e_shnum), 0);
  const fs::path path = scratch_.Write("plugins/bare.so", bare);
  ExpectServes(At(Open(), path));
}

TEST_F(LoaderTest, KeepsWhatAPackPrintsOnTrialToItself) {
  const fs::path path = Install("chatty");
  ::testing::internal::CaptureStdout();
  const Provider& provider = At(Open(), path);
  EXPECT_EQ(::testing::internal::GetCapturedStdout().size(), 0);
  EXPECT_EQ(Name(provider.status), "loaded") << provider.reason;
}

TEST_F(LoaderTest, RunsEachPacksOwnCopyOfASymbol) {
  settings_.helper = HelperMode::kInProcess;  // So that they meet.
  const fs::path a = Install("twin_a"), b = Install("twin_b");
  const Registry& registry = Open();
  EXPECT_EQ(At(registry, a).variant, "a");
  EXPECT_EQ(At(registry, b).variant, "b");
  EXPECT_THAT(At(registry, a).warnings, IsEmpty());
}

TEST_F(LoaderTest, WarnsOfUniqueSymbols) {
  const fs::path path = Install("unique");
  const Provider& provider = At(Open(), path);
  ExpectServes(provider);
  EXPECT_THAT(provider.warnings,
              ElementsAre(AllOf(HasSubstr("Singleton"), HasSubstr("-fno-gnu-unique"))));
}

TEST_F(LoaderTest, RestoresTheFloatingPointMode) {
  const FloatMode before = FloatMode::Current();
  const fs::path path = Install("fast_math");
  const Provider& provider = At(Open(), path);
  EXPECT_THAT(provider.warnings, ElementsAre(HasSubstr("-Ofast")));
  ExpectServes(provider);
  volatile float smallest = FLT_MIN;
  EXPECT_GT(smallest / 2, 0);
  EXPECT_TRUE(FloatMode::Current() == before);
  EXPECT_THAT(log_, Contains(HasSubstr("floating-point mode")));
}

TEST_F(LoaderTest, NamesAClashOfOpenMpRuntimes) {
  Install("libiomp5-test");
  const fs::path path = Install("jealous");
  EXPECT_EQ(Name(At(Open(), path).status), "loaded");

  void* const applications = dlopen(Install("libomp-test", "application").c_str(), RTLD_NOW);
  ASSERT_NE(applications, nullptr);
  ExpectRefused(path, "rejected", "OpenMpClash", {"libiomp5.so", "libomp.so"});
  dlclose(applications);
}

}  // namespace
}  // namespace keyway::host
