// Attention for many queries, by cuDNN. It recognises the graph below, and fuses it.
#include <limits>

#include "cuda/dnn_graph.h"
#include "cuda/runtime.h"

namespace keyway::cuda {
namespace {

class Prefill {
 public:
  kw_status Prepare(kw::Call call) {
    const View q = Dense(call.input(0)), v = Dense(call.input(2));
    View k = Dense(call.input(1));
    std::swap(k.dims[2], k.dims[3]);
    std::swap(k.strides[2], k.strides[3]);
    scores_ = {q.dims[0], q.dims[1], q.dims[2], v.dims[2]};
    const Node queries = graph_.Operand(q);
    const Node keys = graph_.Operand(k);
    const Node values = graph_.Operand(v);
    const Node y = graph_.Operand(Dense(call.output()));

    const Node products = Scores();
    Multiply(products, queries, keys);
    Node scores = Apply(CUDNN_POINTWISE_MUL, Scores(), products, graph_.Scalar(CUDNN_DATA_FLOAT));
    if (call.attr(0).flag()) scores = MaskFuture(scores);
    Multiply(y, Softmax(scores, DnnGraph::TypeOf(q.dtype)), values);
    return graph_.Plan(call, {});
  }

  size_t workspace_size() const { return graph_.workspace_size() + 512; }

  kw_status Run(kw::Call call) const {
    float scale = call.attr(1).real(), masked = -std::numeric_limits<float>::infinity();
    int32_t queries = scores_[2], keys = scores_[3];
    void* const addresses[] = {call.input(0).data(),
                               call.input(1).data(),
                               call.input(2).data(),
                               call.output().data(),
                               &scale,
                               &masked,
                               &keys,
                               &queries};
    kw::Workspace workspace(call.raw());
    return graph_.Run(call, addresses, TakeForLibrary(workspace, graph_.workspace_size()));
  }

 private:
  using Node = DnnGraph::Descriptor;

  // The stride of an axis of length one means nothing to the host, but cuDNN checks it.
  static View Dense(kw::Tensor x) { return {nullptr, x.dtype(), x.dims()}; }

  Node Scores(cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return graph_.Intermediate(type, scores_);
  }
  Node OnePerQuery() {
    return graph_.Intermediate(CUDNN_DATA_FLOAT,
                               std::array<int64_t, 4>{scores_[0], scores_[1], scores_[2], 1});
  }

  void Multiply(Node c, Node a, Node b) {
    const Node kind =
        graph_.Make(CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                    {{CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}});
    graph_.AddOperation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                        {{CUDNN_ATTR_OPERATION_MATMUL_ADESC, a},
                         {CUDNN_ATTR_OPERATION_MATMUL_BDESC, b},
                         {CUDNN_ATTR_OPERATION_MATMUL_CDESC, c},
                         {CUDNN_ATTR_OPERATION_MATMUL_DESC, kind}});
  }

  Node Function(cudnnPointwiseMode_t mode, cudnnDataType_t arithmetic = CUDNN_DATA_FLOAT) {
    return graph_.Make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
                       {{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode},
                        {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, arithmetic}});
  }

  Node Apply(Node function, Node y, Node x) {
    graph_.AddOperation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                        {{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function},
                         {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x},
                         {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y}});
    return y;
  }

  Node Apply(cudnnPointwiseMode_t mode, Node y, Node a, Node b,
             cudnnDataType_t arithmetic = CUDNN_DATA_FLOAT) {
    graph_.AddOperation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                        {{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, Function(mode, arithmetic)},
                         {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, a},
                         {CUDNN_ATTR_OPERATION_POINTWISE_BDESC, b},
                         {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y}});
    return y;
  }

  Node OverKeys(cudnnReduceTensorOp_t how, Node x) {
    const Node y = OnePerQuery();
    const Node kind =
        graph_.Make(CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
                    {{CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT},
                     {CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, how}});
    graph_.AddOperation(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                        {{CUDNN_ATTR_OPERATION_REDUCTION_DESC, kind},
                         {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x},
                         {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y}});
    return y;
  }

  Node Coordinate(Node scores, int64_t axis) {
    const Node function = graph_.Make(
        CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
        {{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, CUDNN_POINTWISE_GEN_INDEX},
         {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT},
         {CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis}});
    return Apply(function, Scores(CUDNN_DATA_INT32), scores);
  }

  Node MaskFuture(Node scores) {
    const Node masked = graph_.Scalar(CUDNN_DATA_FLOAT);
    Node query = Coordinate(scores, 2);
    const Node key = Coordinate(scores, 3);
    if (scores_[2] != scores_[3]) {
      // The mask is aligned at the bottom right: plus the keys, minus the queries.
      for (const cudnnPointwiseMode_t mode : {CUDNN_POINTWISE_ADD, CUDNN_POINTWISE_SUB}) {
        query = Apply(mode, Scores(CUDNN_DATA_INT32), query, graph_.Scalar(CUDNN_DATA_INT32),
                      CUDNN_DATA_INT32);
      }
    }
    const Node seen =
        Apply(CUDNN_POINTWISE_CMP_GE, Scores(CUDNN_DATA_BOOLEAN), query, key, CUDNN_DATA_BOOLEAN);
    const Node y = Scores();
    graph_.AddOperation(
        CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
        {{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, Function(CUDNN_POINTWISE_BINARY_SELECT)},
         {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, scores},
         {CUDNN_ATTR_OPERATION_POINTWISE_BDESC, masked},
         {CUDNN_ATTR_OPERATION_POINTWISE_TDESC, seen},
         {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y}});
    return y;
  }

  Node Softmax(Node scores, cudnnDataType_t type) {
    const Node largest = OverKeys(CUDNN_REDUCE_TENSOR_MAX, scores);
    const Node shifted = Apply(CUDNN_POINTWISE_SUB, Scores(), scores, largest);
    const Node weights = Apply(Function(CUDNN_POINTWISE_EXP), Scores(), shifted);
    const Node total = OverKeys(CUDNN_REDUCE_TENSOR_ADD, weights);
    // Nothing reads the log of the sum, but it is part of the pattern that cuDNN looks for.
    const Node log = Apply(Function(CUDNN_POINTWISE_LOG), OnePerQuery(), total);
    Apply(CUDNN_POINTWISE_ADD, OnePerQuery(), largest, log);
    return Apply(CUDNN_POINTWISE_DIV, Scores(type), weights, total);
  }

  DnnGraph graph_;
  std::array<int64_t, 4> scores_{};
};

KEYWAY_KERNELS(PlannedKernel<Prefill>("flash_attn_cudnn"));

}  // namespace
}  // namespace keyway::cuda
