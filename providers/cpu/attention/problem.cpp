// Reads an attention call, and checks its indices.
#include "cpu/attention/problem.h"

#include <cinttypes>

#include "cpu/simd/loop.h"
#include "keyway/cpp/scalar.hpp"

namespace keyway::cpu::attention {

Problem::Problem(kw::Call call, Form form) : q(call.input(0)), k(call.input(1)), v(call.input(2)) {
  constexpr int64_t kUnlimited = int64_t{1} << 61;
  const auto reach = [&](kw::Attr window) {
    return window ? std::min(window.integer(), int64_t{kUnlimited}) : kUnlimited;
  };
  const bool paged = form == Form::kPaged;
  if (paged) {
    block_table = call.input(3);
    lengths = call.input(4);
    alibi = call.input(5);
    capacity = block_table.dim(1) * k.dim(1);
    left = kUnlimited;
    right = 0;
  } else {
    int next = 3;
    if (form == Form::kBackward) dy = call.input(next++);
    for (kw::Tensor* optional : {&lengths, &mask, &alibi, &sinks}) *optional = call.input(next++);
    capacity = k.dim(2);
    left = reach(call.attr(2));
    right = call.attr(0).flag() ? 0 : reach(call.attr(3));
  }
  scale = call.attr(paged ? 0 : 1).real();
  const kw::Attr cap = call.attr(paged ? 1 : 4);
  softcap = cap ? cap.real() : 0;

  for (int i = 1; mask && i <= mask.rank(); ++i) {
    if (mask.dim(-i) != 1) mask_strides[4 - i] = mask.stride(-i);
  }
  kv_heads = k.dim(paged ? 2 : 1);
  groups = q.dim(0) * kv_heads;
  group_size = q.dim(1) / kv_heads;
  queries = q.dim(2);
  rows = queries * group_size;
  key_size = k.dim(3);
  value_size = v.dim(3);
}

kw_status Problem::CheckIndices(kw::Call call) const {
  for (int64_t b = 0; lengths && b < lengths.dim(0); ++b) {
    const int64_t length = kw::LoadInteger(lengths.dtype(), lengths.at(b));
    if (length < 0 || length > capacity) {
      return call.Fail(KW_OUT_OF_RANGE,
                       "%s[%" PRId64 "] is %" PRId64 ", but must be from 0 to %" PRId64,
                       block_table ? "context_lens" : "k_len", b, length, capacity);
    }
    for (int64_t page = 0; block_table && page * k.dim(1) < length; ++page) {
      const int64_t block = kw::LoadInteger(block_table.dtype(), block_table.at(b, page));
      if (block < 0 || block >= k.dim(0)) {
        return call.Fail(KW_OUT_OF_RANGE,
                         "block_table[%" PRId64 ", %" PRId64 "] is %" PRId64
                         ", but the cache has %" PRId64 " blocks",
                         b, page, block, k.dim(0));
      }
    }
  }
  return KW_OK;
}

Group Problem::GroupAt(int64_t index) const {
  const int64_t batch = index / kv_heads;
  return {batch, index % kv_heads,
          lengths ? kw::LoadInteger(lengths.dtype(), lengths.at(batch)) : capacity};
}

int64_t Problem::Grain(int64_t task_rows, int64_t task_keys) const {
  // Reading an element of k or v costs about as much as using it in four rows.
  const double multiply_adds = (task_rows + 4.0) * task_keys * (key_size + value_size + 16);
  return cpu::Grain(300 + multiply_adds / 32);
}

}  // namespace keyway::cpu::attention
