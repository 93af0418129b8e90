// Softmax attention and its gradients, one query at a time.
#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <limits>

#include "common/registry.h"
#include "reference/array.h"
#include "reference/read.h"

namespace keyway::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

enum class Op { kFlash, kPaged, kBackwardQ, kBackwardK, kBackwardV };

struct Query {
  int64_t b, h, i;
};

// One call, and the weights that the current query gives to its keys.
class Attention {
 public:
  Attention(kw::Call call, kw::Workspace& workspace, Op which)
      : op(which), q(call.input(0)), k(call.input(1)), v(call.input(2)) {
    if (op == Op::kPaged) {
      table_ = call.input(3);
      lengths_ = call.input(4);
      alibi_ = call.input(5);
      right_ = 0;
      scale_ = call.attr(0).real();
      if (call.attr(1)) softcap_ = call.attr(1).real();
      capacity_ = table_.dim(1) * k.dim(1);
      group = q.dim(1) / k.dim(2);
    } else {
      const int optionals = op == Op::kFlash ? 3 : 4;
      lengths_ = call.input(optionals);
      mask_ = call.input(optionals + 1);
      alibi_ = call.input(optionals + 2);
      sinks_ = call.input(optionals + 3);
      scale_ = call.attr(1).real();
      if (call.attr(2)) left_ = call.attr(2).integer();
      if (call.attr(3)) right_ = call.attr(3).integer();
      if (call.attr(0).flag()) right_ = 0;
      if (call.attr(4)) softcap_ = call.attr(4).real();
      capacity_ = k.dim(2);
      group = q.dim(1) / k.dim(1);
    }
    weights = workspace.Take<double>(capacity_);
    slopes = workspace.Take<double>(capacity_);
    const int64_t rows = op == Op::kBackwardK || op == Op::kBackwardV ? capacity_ : 1;
    sums = workspace.Take<double>(rows * call.output().dim(3));
  }

  kw_status CheckIndices(kw::Call call) const {
    for (int64_t b = 0; b < q.dim(0); ++b) {
      if (Length(b) < 0 || Length(b) > capacity_) {
        return call.Fail(KW_OUT_OF_RANGE,
                         "%s[%" PRId64 "] is %" PRId64 ", but must be from 0 to %" PRId64,
                         table_ ? "context_lens" : "k_len", b, Length(b), capacity_);
      }
      for (int64_t m = 0; table_ && m * k.dim(1) < Length(b); ++m) {
        const int64_t block = table_(b, m).integer();
        if (block >= 0 && block < k.dim(0)) continue;
        return call.Fail(KW_OUT_OF_RANGE,
                         "block_table[%" PRId64 ", %" PRId64 "] is %" PRId64
                         ", but the cache has %" PRId64 " blocks",
                         b, m, block, k.dim(0));
      }
    }
    return KW_OK;
  }

  // Channel d of key j, in k or v, as this query sees it.
  double At(Array cache, Query query, int64_t j, int64_t d) const {
    if (!table_) return cache(query.b, query.h / group, j, d);
    const int64_t block_size = cache.dim(1);
    return cache(table_(query.b, j / block_size).integer(), j % block_size, query.h / group, d);
  }

  // Sets `first`, `end`, `weights` and `slopes`.
  void Weigh(Query query) {
    const auto [b, h, i] = query;
    const int64_t p = i + Length(b) - q.dim(2);
    first = p > left_ ? p - left_ : 0;
    end = Length(b) - p > right_ ? p + right_ + 1 : Length(b);

    const double sink = sinks_ ? double{sinks_(h)} : -kInfinity;
    double largest = std::max(sink, std::numeric_limits<double>::lowest());
    for (int64_t j = first; j < end; ++j) {
      double score = 0;
      for (int64_t d = 0; d < q.dim(3); ++d) score += q(b, h, i, d) * At(k, query, j, d);
      score *= scale_;
      slopes[j] = scale_;
      if (softcap_ != 0) {
        const double squashed = std::tanh(score / softcap_);
        score = softcap_ * squashed;
        slopes[j] *= 1 - squashed * squashed;
      }
      if (alibi_) score += alibi_(h) * static_cast<double>(j - p);
      if (mask_) score += mask_.Broadcast({b, h, i, j}, 4);
      weights[j] = score;
      largest = std::max(largest, score);
    }
    double total = std::exp(sink - largest);
    for (int64_t j = first; j < end; ++j) total += weights[j] = std::exp(weights[j] - largest);
    for (int64_t j = first; j < end && total != 0; ++j) weights[j] /= total;
  }

  // Replaces each weight by the gradient for that key's product q . k.
  void Differentiate(Query query, Array dy) {
    double mean = 0;
    for (int64_t j = first; j < end; ++j) mean += weights[j] * WeightGradient(query, dy, j);
    for (int64_t j = first; j < end; ++j) {
      weights[j] *= (WeightGradient(query, dy, j) - mean) * slopes[j];
    }
  }

  Op op;
  Array q, k, v;
  // Query heads for each key head.
  int64_t group;
  // The keys that the query sees.
  int64_t first = 0, end = 0;
  double* weights;
  // The derivative of each score by its product q . k.
  double* slopes;
  // Room for the part of the output that is being summed.
  double* sums;

 private:
  int64_t Length(int64_t b) const { return lengths_ ? lengths_(b).integer() : capacity_; }

  double WeightGradient(Query query, Array dy, int64_t j) const {
    double sum = 0;
    for (int64_t d = 0; d < v.dim(3); ++d) {
      sum += dy(query.b, query.h, query.i, d) * At(v, query, j, d);
    }
    return sum;
  }

  Array table_ = kw::Tensor(), lengths_ = kw::Tensor();
  Array mask_ = kw::Tensor(), alibi_ = kw::Tensor(), sinks_ = kw::Tensor();
  int64_t capacity_;
  int64_t left_ = kNoLimit, right_ = kNoLimit;
  double scale_;
  // Zero if it is off.
  double softcap_ = 0;
};

// The result and the gradient for q: each of their rows is a sum over keys.
void SumOverKeys(kw::Call call, Attention& a) {
  const Array out = call.output(), terms = a.op == Op::kBackwardQ ? a.k : a.v;
  const int64_t width = out.dim(3);
  ForEachIndex(out.dims().first(3), [&](const Index& index) {
    const Query query{index[0], index[1], index[2]};
    a.Weigh(query);
    if (a.op == Op::kBackwardQ) a.Differentiate(query, call.input(3));
    std::fill_n(a.sums, width, 0);
    for (int64_t j = a.first; j < a.end; ++j) {
      for (int64_t d = 0; d < width; ++d) a.sums[d] += a.weights[j] * a.At(terms, query, j, d);
    }
    for (int64_t d = 0; d < width; ++d) out(query.b, query.h, query.i, d) = a.sums[d];
  });
}

// The gradients for k and v: each of their rows is a sum over the queries of a group of heads.
void SumOverQueries(kw::Call call, Attention& a) {
  const Array out = call.output(), dy = call.input(3), terms = a.op == Op::kBackwardK ? a.q : dy;
  const int64_t width = out.dim(3), size = out.dim(2) * width;
  ForEachIndex(out.dims().first(2), [&](const Index& index) {
    const int64_t b = index[0], kv_head = index[1];
    std::fill_n(a.sums, size, 0);
    for (int64_t h = kv_head * a.group; h < (kv_head + 1) * a.group; ++h) {
      for (int64_t i = 0; i < a.q.dim(2); ++i) {
        a.Weigh({b, h, i});
        if (a.op == Op::kBackwardK) a.Differentiate({b, h, i}, dy);
        for (int64_t j = a.first; j < a.end; ++j) {
          for (int64_t d = 0; d < width; ++d) {
            a.sums[j * width + d] += a.weights[j] * terms(b, h, i, d);
          }
        }
      }
    }
    for (int64_t n = 0; n < size; ++n) out(b, kv_head, n / width, n % width) = a.sums[n];
  });
}

template <Op kOp>
struct AttentionFor : Attention {
  AttentionFor(kw::Call call, kw::Workspace& workspace) : Attention(call, workspace, kOp) {}
};

template <Op kOp>
kw_status Run(kw::Call call, AttentionFor<kOp>& a) {
  if (const kw_status status = a.CheckIndices(call); status != KW_OK) return status;
  kOp == Op::kBackwardK || kOp == Op::kBackwardV ? SumOverQueries(call, a) : SumOverKeys(call, a);
  return KW_OK;
}

// The values of all keys, which may be stored as blocks.
struct IndexerKeys {
  IndexerKeys(kw::Call call, kw::Workspace& workspace)
      : values(workspace.Take<double>(call.input(1).numel())) {}

  double* values;
};

void LightningIndexer(kw::Call call, IndexerKeys keys) {
  const Array q = call.input(0), k = call.input(1), w = call.input(2), mask = call.input(3);
  const Array y = call.output();
  ReadRun(k, 0, k.numel(), keys.values);
  ForEachIndex(y.dims(), [&](const Index& index) {
    const int64_t b = index[0], t = index[1], s = index[2];
    const double* const key = keys.values + (b * k.dim(1) + s) * k.dim(2);
    double sum = 0;
    for (int64_t h = 0; h < q.dim(2); ++h) {
      double dot = 0;
      for (int64_t d = 0; d < q.dim(3); ++d) dot += q(b, t, h, d) * key[d];
      sum += w(b, t, h) * (dot < 0 ? 0 : dot);
    }
    y(b, t, s) = sum + mask(b % mask.dim(0), t, s);
  });
}

KEYWAY_KERNELS(kw::Kernel<Run<Op::kFlash>>("flash_attn"), kw::Kernel<Run<Op::kPaged>>("paged_attn"),
               kw::Kernel<Run<Op::kBackwardQ>>("flash_attn_backward_q"),
               kw::Kernel<Run<Op::kBackwardK>>("flash_attn_backward_k"),
               kw::Kernel<Run<Op::kBackwardV>>("flash_attn_backward_v"),
               kw::Kernel<LightningIndexer>("lightning_indexer"));

}  // namespace
}  // namespace keyway::reference
