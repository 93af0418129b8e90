"""A recipe whose steps run on the simulated device."""

import ctypes as c

import numpy as np

from host import Host, Request, Tensor, pointers


def test_operands_and_intermediates_stay_on_the_device(build_dir, build_pack, op, monkeypatch):
    steps = "t = transpose(x)", "t = relu(t)", "t = add(t, t)", "y = neg(t)"
    text = op("steps", *steps, inputs={"x": "[M, N]"}, outputs={"y": "[N, M]"})
    pack = build_pack('provider { name: "kit"  version: "1" }\n' + text)
    monkeypatch.setenv("KEYWAY_PLUGIN_PATH", f"{pack}:{build_dir}/tests/devices/packs/sim.so")
    host = Host()
    (plan,) = host.query("explain", "kit.steps f32[3,5] device=ext")
    assert [" on sim:" in step for step in plan["steps"]] == [True, False, True, True]
    assert plan["steps"][1].strip().startswith("copies x")

    def call(name, *arguments):
        function = getattr(host.lib, f"kw_{name}")
        function.restype = c.c_void_p
        host.check(function(host.handle, *arguments))

    device = c.c_uint64()
    call("device_find", b"ext", c.byref(device))
    host.lib.kw_buffer_data.restype = c.c_void_p

    def twin(array):
        tensor, buffer = host.view(array), c.c_void_p()
        call("buffer_create", device, c.c_size_t(array.nbytes), c.byref(buffer))
        tensor.data, tensor.device = host.lib.kw_buffer_data(buffer), device.value
        return tensor

    x, y = np.arange(-7, 8, dtype=np.float32).reshape(3, 5), np.zeros((5, 3), np.float32)
    there_x, there_y = twin(x), twin(y)
    call("copy", c.byref(host.view(x)), c.byref(there_x), None)
    operands = {"inputs": pointers(Tensor, [there_x]), "outputs": pointers(Tensor, [there_y])}
    call("run", c.byref(Request(op=b"kit.steps", input_count=1, output_count=1, **operands)), None)
    call("copy", c.byref(there_y), c.byref(host.view(y)), None)
    np.testing.assert_array_equal(y, -2 * np.maximum(x.T, 0))
