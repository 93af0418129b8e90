#include "text/contract_sets.h"

#include <algorithm>
#include <map>
#include <set>

#include "keyway/contracts.pb.h"
#include "text/contract_files.h"
#include "text/contract_text.h"

namespace keyway::host {
namespace {

enum class Content : uint8_t { kUnreadable, kCatalogue, kPartOfPack, kProvider };

Content ContentOf(const fs::path& path) {
  const Result<MappedFile> file = MappedFile::Open(path, kMaxContractBytes + 1);
  if (!file || file->bytes.size() > kMaxContractBytes) return Content::kUnreadable;
  const Result<std::string> bytes = ContractText().Parse(file->bytes);
  v1::Contracts contracts;
  if (!bytes || !contracts.ParseFromString(*bytes)) return Content::kUnreadable;
  if (contracts.has_provider()) return Content::kProvider;
  const bool has_own_ops = std::ranges::any_of(
      contracts.op(), [](const v1::Op& op) { return op.name().find('.') != std::string::npos; });
  return has_own_ops || !contracts.kernel().empty() ? Content::kPartOfPack : Content::kCatalogue;
}

struct SortedFile {
  fs::path path, folder;
  Content content;
};

std::vector<SortedFile> Survey(std::span<const fs::path> paths) {
  std::vector<SortedFile> files;
  std::set<fs::path> seen;
  for (const fs::path& given : paths) {
    const Result<std::vector<fs::path>> listed = ListContractFiles(given);
    for (const fs::path& path : listed ? *listed : std::vector{given}) {
      std::error_code ignored;
      const fs::path absolute = fs::absolute(path, ignored).lexically_normal();
      if (seen.insert(absolute).second)
        files.push_back({path, absolute.parent_path(), ContentOf(path)});
    }
  }
  return files;
}

// The pack of the nearest folder at or above `folder`.
std::optional<size_t> PackAround(fs::path folder, const std::map<fs::path, size_t>& packs) {
  while (!packs.contains(folder) && folder.has_relative_path()) folder = folder.parent_path();
  return packs.contains(folder) ? std::optional(packs.at(folder)) : std::nullopt;
}

}  // namespace

ContractSets SortIntoSets(std::span<const fs::path> paths) {
  const std::vector<SortedFile> files = Survey(paths);
  ContractSets sets;
  std::map<fs::path, size_t> packs;  // By folder.
  for (const SortedFile& file : files) {
    if (file.content != Content::kProvider) continue;
    packs.emplace(file.folder, sets.packs.size());
    sets.packs.push_back({file.path});
  }
  // A file that cannot be read may hold another provider.
  const bool one_provider =
      sets.packs.size() == 1 &&
      std::ranges::count(files, Content::kUnreadable, &SortedFile::content) == 0;

  std::map<fs::path, std::vector<fs::path>> strays;
  for (const SortedFile& file : files) {
    if (file.content == Content::kProvider) continue;
    if (const std::optional<size_t> pack = PackAround(file.folder, packs)) {
      sets.packs[*pack].push_back(file.path);
    } else if (file.content != Content::kPartOfPack) {
      sets.catalogue.push_back(file.path);
    } else {
      (one_provider ? sets.packs.front() : strays[file.folder]).push_back(file.path);
    }
  }
  for (auto& [folder, members] : strays) sets.packs.push_back(std::move(members));
  return sets;
}

}  // namespace keyway::host
