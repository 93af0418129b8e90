// An attention call of any form: its operands, and which queries see which keys.
#pragma once

#include <algorithm>
#include <cstdint>

#include "keyway/cpp/call.hpp"

namespace keyway::cpu::attention {

// The integers from `begin` up to `end`.
struct Span {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return std::max<int64_t>(end - begin, 0); }
  bool empty() const { return end <= begin; }
  // The piece that starts at `from` and has at most `most` members.
  Span Piece(int64_t from, int64_t most) const { return {from, std::min(from + most, end)}; }
  Span Within(Span other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
  // The smallest span that holds both.
  Span Join(Span other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
};

// The query heads that share one head of k and v. Their queries are the rows of one matrix, in
// order of position and then of head. So each read of k and v serves all the heads, and rows that
// lie together see nearly the same keys.
struct Group {
  int64_t batch;
  int64_t kv_head;
  // The keys of its sequence.
  int64_t length;
};

// Some rows of a group.
struct Block {
  Group group;
  Span rows;
};

struct Problem {
  enum class Form { kFlash, kBackward, kPaged };

  // Reads shapes and attributes only.
  Problem(kw::Call call, Form form);

  // Everything below relies on this having passed.
  kw_status CheckIndices(kw::Call call) const;

  // `index` is below `groups`.
  Group GroupAt(int64_t index) const;

  int64_t Position(const Group& group, int64_t query) const {
    return query + group.length - queries;
  }
  Span KeysSeenBy(const Group& group, int64_t query) const {
    const int64_t position = Position(group, query);
    return Span{position - left, position + right + 1}.Within({0, group.length});
  }
  Span RowsThatSee(const Group& group, Span keys) const {
    const int64_t first = Position(group, 0);
    const Span seers =
        Span{keys.begin - right - first, keys.end + left - first}.Within({0, queries});
    return {seers.begin * group_size, seers.end * group_size};
  }

  // Calls visit(r, head, query) for the block's rows, counting r from 0.
  template <class Visit>
  void ForEachRow(const Block& block, Visit visit) const {
    int64_t query = block.rows.begin / group_size, member = block.rows.begin % group_size;
    for (int64_t r = 0; r < block.rows.size(); ++r) {
      visit(r, block.group.kv_head * group_size + member, query);
      if (++member == group_size) member = 0, ++query;
    }
  }

  // How many tasks of this many rows and keys to give a thread at once.
  int64_t Grain(int64_t task_rows, int64_t task_keys) const;

  // Operands that the form lacks are absent.
  kw::Tensor q, k, v, dy, block_table, lengths, mask, alibi, sinks;
  // Strides for [B, H, Sq, Sk], zero where the mask broadcasts.
  int64_t mask_strides[4] = {};

  int64_t kv_heads, groups, group_size, queries;
  // In each group.
  int64_t rows;
  // The most keys that a sequence can have.
  int64_t capacity;
  int64_t key_size, value_size;

  // How far a query sees each way from its position. Neither can overflow when added to one.
  int64_t left, right;
  double scale;
  // Zero if it is off.
  double softcap;
};

}  // namespace keyway::cpu::attention
