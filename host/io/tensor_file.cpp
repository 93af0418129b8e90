#include "io/tensor_file.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <set>

#include "core/pages.h"
#include "core/text.h"
#include "io/file_kind.h"
#include "io/gguf_values.h"

namespace keyway::host {
namespace {

constexpr std::array kKinds = {&kNpy, &kSafetensors, &kGguf};

Result<const FileKind*> KindOf(const fs::path& path) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const auto* kind = std::ranges::find(kKinds, extension, &FileKind::extension);
  if (kind != kKinds.end()) return *kind;
  return Fail(KW_INVALID_ARGUMENT, "{}: is no kind of tensor file; use one of {}", path.string(),
              Join(Collect(kKinds, &FileKind::extension)));
}

// What often lies where a tensor file was expected.
Status CheckNotMistaken(std::string_view file) {
  if (file.empty()) return Fail(KW_BAD_DATA, "is empty; copy or save it again");
  if (file.starts_with("version https://git-lfs")) {
    return Fail(KW_BAD_DATA, "is a Git LFS pointer; fetch the file itself with `git lfs pull`");
  }
  if (file.starts_with("PK\3\4")) {
    return Fail(KW_BAD_DATA,
                "is a zip archive, as numpy.savez and torch.save write; save it with numpy.save "
                "or the safetensors package");
  }
  return {};
}

void SwapBytes(const kw_tensor& dense) {
  auto* const data = static_cast<std::byte*>(dense.data);
  const int64_t element = KW_BLOCK_BYTES(dense.dtype), size = ByteSize(dense);
  for (int64_t at = 0; at < size; at += element) std::reverse(data + at, data + at + element);
}

Result<FileContents> ContentsFor(const FileKind& kind,
                                 std::span<const TensorToWrite* const> tensors,
                                 const DTypes& dtypes) {
  FileContents contents;
  std::set<std::string> names;
  for (const TensorToWrite* item : tensors) {
    std::string name = item->path.name;
    if (kind.has_names && name.empty()) name = item->default_name;
    if (!names.insert(name).second) {
      return Fail(KW_INVALID_ARGUMENT, "two tensors would go to one place; give each its own {}",
                  kind.has_names ? "name" : "file");
    }
    const kw_tensor& tensor = item->tensor;
    const std::string dtype = KW_TRY(kind.spell(tensor.dtype, dtypes));
    contents.tensors.push_back(
        {name,
         dtype,
         {tensor.dims, tensor.dims + tensor.rank},
         {static_cast<const char*>(tensor.data), static_cast<size_t>(ByteSize(tensor))}});
  }
  return contents;
}

// Each of `tensors` takes the place of its namesake, or else goes last.
FileContents With(FileContents old, const std::vector<StoredTensor>& tensors) {
  for (const StoredTensor& tensor : tensors) {
    const auto namesake = std::ranges::find(old.tensors, tensor.name, &StoredTensor::name);
    (namesake != old.tensors.end() ? *namesake : old.tensors.emplace_back()) = tensor;
  }
  return old;
}

// All of `tensors` go to one file.
Result<PendingFile> WriteFile(std::span<const TensorToWrite* const> tensors, const DTypes& dtypes) {
  const fs::path& path = tensors.front()->path.file;
  const FileKind& kind = *KW_TRY(KindOf(path));
  FileContents contents = KW_TRY(ContentsFor(kind, tensors, dtypes).In(path.string()));

  TensorFile old;  // Keeps its tensors mapped until they are written.
  std::error_code missing;
  if (kind.has_names && fs::file_size(path, missing) > 0 && !missing) {
    old = KW_TRY(TensorFile::Open(path, dtypes).In("cannot add to the existing file"));
    if (old.parts() > 1) {
      return Fail(KW_INVALID_ARGUMENT,
                  "{}: is one of {} parts, which cannot be changed; write to another file",
                  path.string(), old.parts());
    }
    contents = With(old.contents(), contents.tensors);
  }

  const std::string header = KW_TRY(kind.header(contents).In(path.string()));
  if (header.size() > kMaxHeaderBytes) {
    return Fail(KW_LIMIT, "{}: its header would be over the limit of 100 MB; write to another file",
                path.string());
  }
  const std::string zeros(contents.alignment, '\0');
  std::vector<std::string_view> pieces;
  const auto add = [&](std::string_view bytes) {
    pieces.push_back(bytes);
    pieces.emplace_back(zeros.data(), Padding(bytes.size(), contents.alignment));
  };
  add(header);
  for (const StoredTensor& tensor : contents.tensors) add(tensor.bytes);
  return PendingFile::Write(path, pieces);
}

}  // namespace

Result<FileContents> TensorFile::Map(const fs::path& path, const DTypes& dtypes) {
  const std::string_view bytes = files_->emplace_back(KW_TRY(MappedFile::Open(path))).bytes;
  // A process may often open only 1,024 files. Copy() reads any further parts from their mappings.
  constexpr size_t kMostStreams = 128;
  std::FILE* const opened =
      streams_.size() < kMostStreams ? std::fopen(path.c_str(), "rbe") : nullptr;
  streams_.emplace_back(opened, [](std::FILE* stream) {
    if (stream != nullptr) std::fclose(stream);
  });
  KW_TRY(CheckNotMistaken(bytes).In(path.string()));
  return KW_TRY(KindOf(path))->parse(bytes, dtypes).In(path.string());
}

Result<TensorFile> TensorFile::Open(const fs::path& path, const DTypes& dtypes) {
  const FileKind& kind = *KW_TRY(KindOf(path));
  TensorFile opened;
  opened.path_ = path;
  opened.contents_ = KW_TRY(opened.Map(path, dtypes));
  if (kind.parts == nullptr) return opened;
  const std::vector<fs::path> parts =
      KW_TRY(kind.parts(path, opened.contents_, SIZE_MAX).In(path.string()));
  if (parts.empty()) return opened;

  TensorFile whole;
  whole.path_ = path;
  for (const fs::path& part : parts) {
    FileContents contents = KW_TRY(whole.Map(part, dtypes));
    // The first part's name settles those of the rest.
    const std::vector<fs::path> first = KW_TRY(kind.parts(part, contents, 1).In(part.string()));
    if (first.empty() || first.front() != parts.front()) {
      return Corrupt("{}: is not a part of the same model as {}", part.string(), path.string());
    }
    // Only the first has the model's metadata.
    if (part == parts.front()) whole.contents_.metadata = std::move(contents.metadata);
    std::ranges::move(contents.tensors, std::back_inserter(whole.contents_.tensors));
  }
  KW_TRY(CheckApart(whole.contents_.tensors).In(path.string()));
  return whole;
}

Result<const StoredTensor*> TensorFile::Find(std::string_view name) const {
  const std::vector<StoredTensor>& tensors = contents_.tensors;
  const auto found = std::ranges::find(tensors, name, &StoredTensor::name);
  if (found != tensors.end()) return &*found;
  if (tensors.empty()) return Fail(KW_NOT_FOUND, "holds no tensors; name another file");
  if (!name.empty()) {
    return Fail(
        KW_NOT_FOUND, "has no tensor \"{}\"{}", name,
        DidYouMean(name, Collect(tensors, &StoredTensor::name), "; `keyway inspect` lists them"));
  }
  if (tensors.size() == 1) return tensors.data();
  return Fail(KW_INVALID_ARGUMENT, "holds {} tensors; name one, as in {}:{}", tensors.size(),
              path_.string(), tensors[0].name);
}

Result<OwnedTensor> TensorFile::Read(std::string_view name) const {
  const StoredTensor& stored = *KW_TRY(Find(name).In(path_.string()));
  if (!stored.geometry) {
    return stored.geometry.error().In(fmt::format("{}:{}", path_.string(), stored.name));
  }
  OwnedTensor mapped{*stored.geometry, files_};
  mapped.view.data = const_cast<char*>(stored.bytes.data());
  const bool aligned =
      reinterpret_cast<uintptr_t>(mapped.view.data) % Alignment(mapped.view.dtype) == 0;
  if (aligned && !stored.big_endian) return mapped;

  OwnedTensor copy = KW_TRY(OwnedTensor::Allocate(mapped.view));
  std::ranges::copy(stored.bytes, static_cast<char*>(copy.view.data));
  if (stored.big_endian) SwapBytes(copy.view);
  return copy;
}

Status TensorFile::Copy(std::string_view bytes, char* to) const {
  for (size_t i = 0; i < parts(); ++i) {
    const std::string_view whole = (*files_)[i].bytes;
    while (streams_[i] && !bytes.empty() && LiesIn(whole, bytes)) {
      const ssize_t count =
          pread(fileno(streams_[i].get()), to, bytes.size(), bytes.data() - whole.data());
      if (count <= 0) {
        return Fail(KW_FAILED, "{}: cannot be read any more; leave it as it is while it is open",
                    path_.string());
      }
      bytes.remove_prefix(count);
      to += count;
    }
  }
  std::ranges::copy(bytes, to);
  return {};
}

Result<MetadataValues> TensorFile::Values(std::string_view key) const {
  const std::vector<Metadatum>& metadata = contents_.metadata;
  const auto found = std::ranges::find(metadata, key, &Metadatum::key);
  if (found == metadata.end()) {
    return Fail(
        KW_NOT_FOUND, "{}: has no metadata \"{}\"{}", path_.string(), key,
        DidYouMean(key, Collect(metadata, &Metadatum::key), "; `keyway inspect` lists the keys"));
  }
  if (found->type.empty())
    return MetadataValues{.texts = {found->text.data()}, .text_sizes = {found->text.size()}};
  return gguf::Decode(*found).In(fmt::format("{}: metadata \"{}\"", path_.string(), key));
}

Result<TensorPath> TensorPath::Parse(std::string_view text) {
  // Folders and tensors may both have colons in their names.
  for (size_t end = text.find(':'); end != std::string_view::npos; end = text.find(':', end + 1)) {
    const TensorPath path{text.substr(0, end), std::string(text.substr(end + 1))};
    const Result<const FileKind*> kind = KindOf(path.file);
    if (!kind) continue;
    if ((*kind)->has_names) return path;
    return Fail(KW_INVALID_ARGUMENT, "{}: holds one tensor, with no name; leave out \":{}\"",
                path.file.string(), path.name);
  }
  KW_TRY(KindOf(text));
  return TensorPath{text};
}

Status WriteTensors(std::span<const TensorToWrite> tensors, const DTypes& dtypes) {
  std::map<fs::path, std::vector<const TensorToWrite*>> files;
  for (const TensorToWrite& tensor : tensors) {
    // A path that cannot be resolved cannot be written either, and writing says why.
    std::error_code ignored;
    files[fs::weakly_canonical(fs::absolute(tensor.path.file, ignored), ignored)].push_back(
        &tensor);
  }
  std::vector<PendingFile> pending;
  pending.reserve(files.size());
  for (const auto& [path, members] : files) pending.push_back(KW_TRY(WriteFile(members, dtypes)));
  for (PendingFile& file : pending) KW_TRY(file.Commit());
  return {};
}

}  // namespace keyway::host
