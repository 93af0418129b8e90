// Tensors in files. A file's extension says what kind it is: .npy, .safetensors or .gguf.
#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "core/file.h"
#include "core/tensor.h"

namespace keyway::host {

// One tensor, as its file has it.
struct StoredTensor {
  std::string name;   // Empty in a kind of file that holds one tensor.
  std::string dtype;  // In the file's own spelling.
  std::vector<int64_t> shape;
  std::string_view bytes;
  bool big_endian = false;
  // Its dtype, dims and strides, or why Keyway cannot use it. That spoils no other tensor.
  Result<kw_tensor> geometry;
};

struct Metadatum {
  std::string key;
  std::string text;  // A long list shows only its start.
  // In a kind of file whose values are not all text: a type such as "u32" or "string[32000]", and
  // the bytes that hold the type and the value.
  std::string type;
  std::string_view bytes;
};

// What a metadatum holds, in the one list that suits its kind. Texts point into the open file.
struct MetadataValues {
  enum Kind { kInt = 1, kReal, kBool, kText };

  Kind kind = kText;
  bool is_array = false;
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<const char*> texts;
  std::vector<size_t> text_sizes;
};

struct FileContents {
  std::vector<StoredTensor> tensors;
  std::vector<Metadatum> metadata;
  // The header and each tensor are padded with zeros to a multiple of this.
  size_t alignment = 1;
};

// A mapped file whose header has been checked. A part of a split file stands for the whole.
class TensorFile {
 public:
  static Result<TensorFile> Open(const fs::path& path, const DTypes& dtypes);

  const FileContents& contents() const { return contents_; }
  size_t parts() const { return files_->size(); }
  std::span<const MappedFile> mappings() const { return *files_; }

  // A tensor to read, which outlives the file. It is copied only if it is misaligned or in the
  // other byte order. The name may be empty if the file holds just one.
  Result<OwnedTensor> Read(std::string_view name) const;
  // Copies some of what Read() gave, without mapping its pages.
  Status Copy(std::string_view bytes, char* to) const;
  Result<MetadataValues> Values(std::string_view key) const;

 private:
  Result<FileContents> Map(const fs::path& path, const DTypes& dtypes);
  Result<const StoredTensor*> Find(std::string_view name) const;

  fs::path path_;
  std::shared_ptr<std::vector<MappedFile>> files_ = std::make_shared<std::vector<MappedFile>>();
  std::vector<std::shared_ptr<std::FILE>> streams_;  // One for each of `files_`.
  FileContents contents_;
};

// "x.npy", "model.safetensors:name" or "model.gguf:name"
struct TensorPath {
  // Fails unless the file's extension is that of a known kind.
  static Result<TensorPath> Parse(std::string_view text);

  fs::path file;
  std::string name;
};

struct TensorToWrite {
  TensorPath path;
  // For a kind of file that needs a name, if the path has none.
  std::string default_name;
  kw_tensor tensor;  // Contiguous.
};

// A file that can hold several tensors keeps those that it had under other names. No file changes
// until all the new ones are written in full.
Status WriteTensors(std::span<const TensorToWrite> tensors, const DTypes& dtypes);

}  // namespace keyway::host
