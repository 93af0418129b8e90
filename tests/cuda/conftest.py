"""A host for tests on PyTorch's CUDA tensors."""

import pytest


@pytest.fixture(scope="session")
def host(gpu):
    import torch
    from gpu_host import GpuHost

    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    torch.manual_seed(0)
    return GpuHost()
