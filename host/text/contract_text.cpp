#include "text/contract_text.h"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include "contract/call_text.h"
#include "core/text.h"

namespace keyway::host {
namespace {

namespace pb = google::protobuf;

constexpr unsigned char kDescriptorSet[] = {
#include "keyway/contracts.descriptor.inc"
};

// The generated classes are lite, and text format needs reflection, so it goes through a dynamic
// twin.
struct Schema {
  Schema() {
    pb::FileDescriptorSet files;
    files.ParseFromArray(kDescriptorSet, sizeof kDescriptorSet);
    contracts = pool.BuildFile(files.file(0))->FindMessageTypeByName("Contracts");
  }

  pb::DescriptorPool pool;
  pb::DynamicMessageFactory factory;
  const pb::Descriptor* contracts;
};

Schema& TheSchema() {
  static Schema schema;
  return schema;
}

struct FirstError : pb::io::ErrorCollector {
  void AddError(int at, int, const std::string& text) override {
    if (!message.empty()) return;
    line = at + 1;
    message = text;
  }

  int line = 0;
  std::string message;
};

}  // namespace

struct ContractText::Positions {
  pb::TextFormat::ParseInfoTree tree;
};

ContractText::ContractText() : positions_(std::make_unique<Positions>()) {}
ContractText::~ContractText() = default;

Result<std::string> ContractText::Parse(std::string_view text) {
  text = WithoutByteOrderMark(text);
  Schema& schema = TheSchema();
  const std::unique_ptr<pb::Message> message(schema.factory.GetPrototype(schema.contracts)->New());
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&positions_->tree);
  if (parser.ParseFromString(std::string(text), message.get())) return message->SerializeAsString();
  error_line_ = error.line;
  return Fail(KW_BAD_DATA,
              "{} Contracts are protobuf text, saved as UTF-8, with the fields of contracts.proto.",
              error.message);
}

int ContractText::LineOf(std::string_view path) const {
  const pb::Descriptor* type = TheSchema().contracts;
  const pb::TextFormat::ParseInfoTree* tree = &positions_->tree;
  int line = 0;
  for (const std::string_view step : Split(path, ".")) {
    if (type == nullptr || tree == nullptr) break;
    const std::vector<std::string_view> parts = Split(step, "[]");
    const pb::FieldDescriptor* field = type->FindFieldByName(std::string(parts.at(0)));
    if (field == nullptr) break;
    const int index = !field->is_repeated() ? -1
                      : parts.size() > 1    ? ParseNumber<int>(parts[1]).value_or(0)
                                            : 0;
    // A list in brackets has one position for all its elements.
    int written = index;
    if (index > 0 && tree->GetLocation(field, index).line < 0) {
      written = 0;
      for (int past = index; past - written > 1;) {
        const int middle = written + (past - written) / 2;
        (tree->GetLocation(field, middle).line < 0 ? past : written) = middle;
      }
    }
    if (const int found = tree->GetLocation(field, written).line; found >= 0) line = found + 1;
    type = field->message_type();
    tree = type != nullptr ? tree->GetTreeForNested(field, index) : nullptr;
  }
  return line;
}

}  // namespace keyway::host
