// keyway new: a folder with a pack that builds as it stands.
#include <algorithm>
#include <array>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/scaffold.h"
#include "loader/registry.h"

namespace keyway::cli {
namespace {

namespace fs = host::fs;

// The name goes into CMake, C and contracts as it is, so it must be a plain word in all three.
Status CheckName(std::string_view name) {
  constexpr size_t kLongest = 64;
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
  if (name.size() > kLongest || name.find_first_of(kLetters) != 0 ||
      name.find_first_not_of(std::string(kLetters) + "0123456789_-") != std::string_view::npos) {
    return Fail(KW_INVALID_ARGUMENT,
                "\"{}\" cannot name a pack; use up to {} lower-case letters, digits, - and _, "
                "starting with a letter",
                name, kLongest);
  }
  constexpr std::array kBundled = {"reference", "recipe", "cpu", "blas", "cuda"};
  if (std::ranges::count(kBundled, name) > 0) {
    return Fail(KW_INVALID_ARGUMENT, "\"{}\" is the name of a bundled provider; choose another",
                name);
  }
  return {};
}

Status WriteFolder(const fs::path& folder, const std::vector<SourceFile>& files) {
  std::error_code error;
  if (fs::exists(folder, error) &&
      !(fs::is_directory(folder, error) && fs::is_empty(folder, error))) {
    return Fail(KW_INVALID_ARGUMENT, "{}: already exists; choose another name, or remove it",
                folder.string());
  }
  fs::create_directories(folder, error);
  if (error) {
    return Fail(KW_FAILED, "{}: cannot create it: {}; check the path and its permissions",
                folder.string(), error.message());
  }
  for (const SourceFile& file : files) KW_TRY(host::ReplaceFile(folder / file.name, file.text));
  return {};
}

// A path as one word of a shell command.
std::string Quoted(const fs::path& path) {
  return ShellWord(path.string().starts_with('-') ? "./" + path.string() : path.string());
}

Result<Exit> New(const Arguments& arguments) {
  fs::path folder = arguments.Text("NAME");
  if (!folder.has_filename()) folder = folder.parent_path();
  const std::string name = folder.filename();
  KW_TRY(CheckName(name));

  const host::Catalogue catalogue = host::BundledCatalogue();
  const host::Op& op =
      *KW_TRY(catalogue.Find(arguments.Has("--op") ? arguments.Text("--op") : "relu"));
  const Language language = arguments.Text("--lang") == "cpp" ? Language::kCpp : Language::kC;
  const Scaffold scaffold = KW_TRY(MakeScaffold(name, op, language, catalogue.dtypes));
  KW_TRY(WriteFolder(folder, scaffold.files));

  const std::string build = Quoted(folder / "build");
  Print("Created {}, with a kernel for {}.", folder.string(), op.name);
  if (!scaffold.complete) {
    Print("Fill in the TODO in {}. Until then the kernel fails verification, and is never chosen.",
          (folder / scaffold.files.back().name).string());
  }
  Print("\n  cmake -S {} -B {} -DCMAKE_PREFIX_PATH={}", Quoted(folder), build,
        Quoted(host::InstallPrefix()));
  Print("  cmake --build {}", build);
  Print("  ctest --test-dir {} --output-on-failure", build);
  Print("  keyway --plugin-dir {} kernels {}", build, op.name);
  return Exit::kSuccess;
}

const Registration kNew(
    {"new",
     Group::kWritePacks,
     "Start a pack that builds as it stands.",
     New,
     {{.name = "NAME", .help = "The folder to create. Its name is the pack's.", .required = true},
      {.name = "--op", .help = "The op to implement; relu by default.", .value_name = "OP"},
      {.name = "--lang",
       .help = "The kernel's language; c by default.",
       .choices = {"c", "cpp"}}}});

}  // namespace
}  // namespace keyway::cli
