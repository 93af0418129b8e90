// Convolutions by cuDNN.
#include "cuda/dnn_graph.h"
#include "cuda/primitives.h"
#include "cuda/runtime.h"

namespace keyway::cuda {
namespace {

// Engines that are less accurate than a plain sum of products, or that add in no fixed order. The
// last two notes mark those that round f32 factors.
constexpr cudnnBackendNumericalNote_t kInexact[] = {
    CUDNN_NUMERICAL_NOTE_FFT,
    CUDNN_NUMERICAL_NOTE_WINOGRAD,
    CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
    CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
    CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
    CUDNN_NUMERICAL_NOTE_TENSOR_CORE};

template <bool kTransposed, bool kTf32>
class Convolution {
 public:
  kw_status Prepare(kw::Call call) {
    if (IsTrivial(call)) return KW_OK;
    kw::Workspace workspace(call.raw());
    const Operands operands(call, workspace);
    Describe(call, operands);
    // Narrow floats lose nothing on tensor cores, even after they were widened.
    const bool tensor_cores = (kTf32 || call.output().dtype() != KW_F32) && SuitsTensorCores(call);
    const auto refused = std::span(kInexact).first(std::size(kInexact) - (tensor_cores ? 1 : 0));
    if (const kw_status status = graph_.Plan(call, refused)) return status;
    TakeForLibrary(workspace, graph_.workspace_size());
    workspace_size_ = workspace.used();
    return KW_OK;
  }

  size_t workspace_size() const { return workspace_size_; }

  kw_status Run(kw::Call call) const {
    const View y = call.output(), bias = BiasOf(call);
    if (IsTrivial(call)) {
      bias.data != nullptr ? Copy(call, y, bias) : Fill(call, y);
      return KW_OK;
    }
    kw::Workspace workspace(call.raw());
    const Operands operands(call, workspace);
    if (operands.y.dtype != y.dtype) {
      CastFloats(call, operands.x, call.input(0));
      CastFloats(call, operands.w, call.input(1));
    }
    void* const addresses[] = {operands.x.data, operands.w.data, operands.y.data};
    const kw_status status =
        graph_.Run(call, addresses, TakeForLibrary(workspace, graph_.workspace_size()));
    if (bias.data != nullptr) {
      AddFloats(call, y, operands.y, bias);
    } else if (operands.y.dtype != y.dtype) {
      CastFloats(call, y, operands.y);
    }
    return status;
  }

 private:
  // What cuDNN works on. That is f32 wherever a sum would otherwise be rounded before it is whole:
  // before its bias is added, and in the transposed engines, some of which scatter rounded parts.
  struct Operands {
    Operands(kw::Call call, kw::Workspace& workspace) {
      const bool widened = (kTransposed || HasBias(call)) && call.output().dtype() != KW_F32;
      const auto place = [&](kw::Tensor given) {
        if (!widened) return View(given.data(), given.dtype(), given.dims());
        return View(TakeForLibrary(workspace, given.numel() * sizeof(float)), KW_F32, given.dims());
      };
      x = place(call.input(0));
      w = place(call.input(1));
      y = place(call.output());
    }

    View x, w, y;
  };

  static bool HasBias(kw::Call call) { return call.input_count() > 2 && call.input(2); }
  static bool IsTrivial(kw::Call call) {
    return call.input(0).numel() == 0 || call.output().numel() == 0;
  }

  // On tensor cores, cuDNN 9.14 reads and writes past the last of a few narrow groups, and flushes
  // subnormals in images of a pixel or two. Both bounds leave a margin.
  static bool SuitsTensorCores(kw::Call call) {
    const kw::Tensor x = call.input(0);
    const bool grouped = (kTransposed ? call.output() : x).dim(1) != call.input(1).dim(1);
    const int64_t channels = x.dim(1), pixels = x.numel() / x.dim(0) / channels;
    return (!grouped || channels % 32 == 0) && pixels >= 16;
  }

  static View BiasOf(kw::Call call) {
    if (!HasBias(call)) return {};
    return {call.input(2).data(), call.input(2).dtype(), {call.input(2).dim(0), 1, 1}};
  }

  // cuDNN finds the number of groups from the shapes.
  void Describe(kw::Call call, const Operands& operands) {
    const auto padding = call.attr(1).ints();
    const DnnGraph::Descriptor x = graph_.Operand(operands.x);
    const DnnGraph::Descriptor w = graph_.Operand(operands.w);
    const DnnGraph::Descriptor y = graph_.Operand(operands.y);
    const DnnGraph::Descriptor geometry = graph_.Make(
        CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
        {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT},
         {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION},
         {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{operands.x.rank - 2}},
         {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, call.attr(0).ints()},
         {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding},
         {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding},
         {CUDNN_ATTR_CONVOLUTION_DILATIONS, call.attr(2).ints()}});
    if (kTransposed) {
      graph_.AddOperation(
          CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
          {{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, x},
           {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, w},
           {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, y},
           {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, geometry},
           {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_TYPE_FLOAT, 1.0F},
           {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, CUDNN_TYPE_FLOAT, 0.0F}});
    } else {
      graph_.AddOperation(
          CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
          {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x},
           {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w},
           {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y},
           {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, geometry},
           {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F},
           {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F}});
    }
  }

  DnnGraph graph_;
  size_t workspace_size_ = 0;
};

KEYWAY_KERNELS(PlannedKernel<Convolution<false, false>>("conv"),
               PlannedKernel<Convolution<false, true>>("conv_tf32"),
               PlannedKernel<Convolution<true, false>>("conv_transpose"),
               PlannedKernel<Convolution<true, true>>("conv_transpose_tf32"));

}  // namespace
}  // namespace keyway::cuda
