"""The limits of docs/limits.md, tried at, just past and far past it, under caps on memory and time.

The caps are many times what a case needs, so that a busy machine does not fail them.
"""

import os
import resource
import shutil
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

CAPS = {
    resource.RLIMIT_AS: 2 << 30,
    resource.RLIMIT_CPU: 30,
    resource.RLIMIT_NOFILE: 1024,
    resource.RLIMIT_FSIZE: 256 << 20,
    resource.RLIMIT_CORE: 0,
}
HEADER, ENTRIES, MIB = 100_000_000, 1 << 18, 1 << 20


@pytest.fixture
def capped(shell, build_dir, sanitized, tmp_path, monkeypatch):
    """Runs `keyway`, or Python if that is the first word, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)
    # Every thread reserves address space, so their number must not follow the machine's.
    for name in ("KEYWAY_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("PYTHONPATH", str(build_dir / "python"))

    def set_caps():
        for kind, cap in CAPS.items():
            hard = resource.getrlimit(kind)[1]
            if not (sanitized and kind == resource.RLIMIT_AS):
                soft = cap if hard == resource.RLIM_INFINITY else min(cap, hard)
                resource.setrlimit(kind, (soft, hard))

    def run(words, status):
        if words[0] != sys.executable:
            words = [build_dir / "bin" / "keyway", *words]
        elif sanitized or not (build_dir / "python" / "keyway").is_dir():
            pytest.skip("it needs a Python package that is not instrumented")
        done = shell(*words, status=status, preexec_fn=set_caps)
        return done.stderr + done.stdout

    yield run
    shutil.rmtree(tmp_path)  # pytest would keep the inputs, and some are large.


def write(name, contents, size=None):
    """Zeros, which take no room on the disk, bring the file up to `size`."""
    Path(name).write_bytes(contents)
    if size:
        os.truncate(name, size)
    return name


def repeated(pattern, count, separator=b""):
    return separator.join(pattern % i for i in range(count))


# ---- Tensor files ----


def npy(dims=b"1,", length=None):
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (%s)}" % dims
    start = b"\x93NUMPY\2\0" + struct.pack("<I", length or len(header)) + header
    return write("x.npy", start, len(start) + 4 + (length or 0))


def safetensors(header, length=None):
    start = struct.pack("<Q", length or len(header)) + header
    return write("m.safetensors", start, 8 + (length or len(header)))


def entry(name=b"t", dims=b"0", more=b""):
    return b'"%s":{"dtype":"F32","data_offsets":[0,0],"shape":[%s]%s}' % (name, dims, more)


def safetensors_of_length(length):
    if length > HEADER:
        return ["inspect", safetensors(b"{}", length)]
    return ["inspect", safetensors(b"{}".ljust(length))]


def safetensors_with(field):
    return ["inspect", safetensors(b"{%s}" % entry(more=b',"more":' + field))]


def safetensors_of_values(count):
    """The tensor takes 8 values, and the rest are in lists that are short enough."""
    lists, rest = divmod(count - 8, ENTRIES)
    lengths = [ENTRIES - 1] * lists + [rest - 1] * (rest > 1)
    return safetensors_with(b"[%s]" % b",".join(b"[%s0]" % (b"0," * (n - 1)) for n in lengths))


def text(value):
    return struct.pack("<Q", len(value)) + value


def setting(key, value):
    return text(key) + struct.pack("<IQ", 10, value)


def gguf(body=b"", tensors=0, keys=0, size=None, name="m.gguf"):
    return write(name, b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + body, size)


# Entries whose names are numbered. A tensor has no elements, and a key's value is a byte.
EMPTY = struct.pack("<IqIQ", 1, 0, 0, 0)
TENSOR, KEY = struct.pack("<Q", 6) + b"%06d" + EMPTY, struct.pack("<Q", 6) + b"%06d" + bytes(5)


def gguf_of_tensors(count):
    return gguf(repeated(TENSOR, min(count, ENTRIES)), tensors=count, size=24 + 38 * count)


def gguf_of_keys(count):
    body = repeated(KEY, min(count, ENTRIES)) + TENSOR % 0
    return ["inspect", gguf(body, 1, count, size=62 + 19 * count) + ":000000"]


def gguf_of_length(length):
    """One array of bytes fills the header."""
    body = text(b"k") + struct.pack("<IIQ", 9, 0, length - 49)
    return gguf(body, keys=1, size=length)


def gguf_of_rank(rank):
    body = text(b"t") + struct.pack("<I", rank) + bytes(8 * min(rank, 9) + 12)
    return ["inspect", gguf(body, tensors=1)]


def gguf_of_depth(depth):
    arrays = struct.pack("<IQ", 9, 1) * (depth - 1) + struct.pack("<IQ", 0, 0)
    return ["inspect", gguf(text(b"k") + struct.pack("<I", 9) + arrays, keys=1)]


def gguf_of_parts(count):
    for i in reversed(range(count if count <= 4096 else 1)):
        body = setting(b"split.count", count) + setting(b"split.no", i) + TENSOR % i
        first = gguf(body, 1, 2, name=f"m-{i + 1:05}-of-{count:05}.gguf")
    return ["inspect", first]


# ---- Contracts ----

KERNEL = 'kernel { op: "p.f"  dtypes: "*"  entry_point: "e" }\n'


def op(more="", name="f", dtype="f32", shape="[...]", call="f32[2]"):
    return f"""op {{
      name: "p.{name}"  family: "f"  kernel_class: ELEMENTWISE  status: IMPLEMENTED  doc: "d"
      input {{ name: "x"  dtype: "{dtype}"  shape: "{shape}" }}
      output {{ name: "y"  dtype: "same_as(x)"  shape: "x.shape" }}
      tolerance {{ scale: EXACT }}  roofline {{ flops: "1"  bytes: "1" }}
      workload {{ name: "w"  call: "{call}" }}  reference_api: "r"  {more}
    }}\n"""


def validate(*blocks):
    contracts = 'provider { name: "p"  version: "1" }\n' + "".join(blocks)
    return ["validate", write("c.textproto", contracts.encode())]


def numbered(pattern, count, separator=" "):
    return separator.join(pattern.replace("#", str(i)) for i in range(count))


def op_with(pattern, less=0):
    return lambda count: validate(op(numbered(pattern, count - less)))


def rule(expression):
    return validate(op(f'rule: "{expression}"'))


def contracts_of_size(size):
    return ["validate", write("c.textproto", b"#".ljust(min(size, 16 * MIB), b"."), size)]


def variants_that_inherit(mebibytes):
    parent = op(f'example: "f32[2]{" " * (MIB - 1000)}"')
    return validate(parent, numbered('op { name: "p.v#"  variant_of: "p.f" }', mebibytes))


def optional_inputs(count, dtype="f32"):
    return numbered(f'input {{ name: "i#"  dtype: "{dtype}"  shape: "[]"  optional: true }}', count)


def kernels(count):
    whole, rest = divmod(count, 1 << 16)
    claims = [KERNEL.replace('"e"', f'"e{i}"') for i in range(whole)]
    other = [op(name="g"), KERNEL.replace("p.f", "p.g")] * rest
    return validate(op(optional_inputs(16)), *claims, *other)


def choices(count):
    names = numbered('"c#"', count, ",")
    return validate(
        op(f'attribute {{ name: "e"  type: ENUM  optional: true  choices: [{names}] }}')
    )


def block_types(count, length=2, size=1):
    block = f'block_type {{ name: "p.b#"  block_length: {length}  block_bytes: {size} }}'
    return validate(numbered(block, count))


def recipe(callee, steps):
    later = f' step: "y = {callee}(y)"' * (steps - 1)
    return f'recipe {{ step: "y = {callee}(x)"{later} }}'


def recipes(*lengths):
    """Each op calls the next so many times."""
    callees = [f"p.f{i}" for i in range(1, len(lengths))] + ["neg"]
    return validate(*(op(recipe(callees[i], n), f"f{i}") for i, n in enumerate(lengths)))


def written_out(steps):
    """For a power of 16, or else for 4,097, which is 17 times 241."""
    return recipes(17, 241) if steps % 16 else recipes(*[16] * (steps.bit_length() // 4))


def step_of_operands(count):
    return validate(
        op(f'recipe {{ step: "y = concat({"x, " * (count - 2)}axis=0)" }}', call="f32[0]")
    )


def library(segments):
    """A shared library's header, and no more."""
    start = Path(sys.executable).read_bytes()[:64]
    fields = struct.pack("<H", 3) + start[18:56] + struct.pack("<H", segments)
    return ["inspect", write("p.so", start[:16] + fields + start[58:])]


# ---- Calls and lockfiles ----


def explain(operand="f32[1]", *options):
    return [*options, "explain", "relu", operand]


def lockfile(size):
    """It pins nothing, and a field that no host knows fills it up."""
    fill = min(size, 64 * MIB + 1) - 11
    length = bytes((fill >> shift & 0x7F) | (0x80 * (shift < 21)) for shift in (0, 7, 14, 21))
    start = b"\x08\x01\xc0\x3e\x00\xa2\x06" + length
    return explain("f32[1]", "--lockfile", write("k.lock", start, size))


class Limit(NamedTuple):
    words: Callable  # Makes an input of a given size, and gives the command that reads it.
    at: int
    far: int
    message: str  # Part of the refusal.
    source: str = ""  # What the refusal must name.
    past: int = 0  # If one more is not a size that an input can have.
    accepted: bool = True  # False leaves out the input at the limit: it is slow, or not whole.


# fmt: off
NPY, SAFETENSORS, GGUF, CONTRACTS = "x.npy", "m.safetensors", "m.gguf", "c.textproto"
LIMITS = {
    "npy header": Limit(
        lambda n: ["inspect", npy(b"1,)}", n)], HEADER, 2**30, "limit of 100 MB", NPY),
    "npy rank": Limit(
        lambda n: ["inspect", npy(b"1," * n)], 8, 45_000_000, "over the limit of 8", NPY),
    "safetensors header": Limit(
        safetensors_of_length, HEADER, 2**30, "limit of 100 MB", SAFETENSORS, accepted=False),
    "safetensors rank": Limit(
        lambda n: ["inspect", safetensors(b"{%s}" % entry(dims=b"1," * (n - 1) + b"0")) + ":t"],
        8, ENTRIES, "over the limit of 8", SAFETENSORS),
    "safetensors tensors": Limit(
        lambda n: ["inspect", safetensors(b"{%s}" % b",".join([entry()] * n))],
        ENTRIES, 4 * ENTRIES, "limit of 262144 tensors", SAFETENSORS, accepted=False),
    "safetensors list": Limit(
        lambda n: safetensors_with(b"[%s0]" % (b"0," * (n - 1))),
        ENTRIES, 10_000_000, "limit of 262144 entries", SAFETENSORS),
    "safetensors values": Limit(
        safetensors_of_values, 2**22, 2**24, "limit of 4194304 values", SAFETENSORS,
        accepted=False),
    "safetensors depth": Limit(
        lambda n: safetensors_with(b"[" * (n - 2) + b"]" * (n - 2)),
        16, 30_000_000, "deeper than the limit of 16", SAFETENSORS),
    "gguf header": Limit(
        lambda n: ["inspect", gguf_of_length(n)], HEADER, 2**30, "limit of 100 MB", GGUF),
    "gguf rank": Limit(gguf_of_rank, 8, 2**32 - 1, "limit of 8 dimensions", GGUF),
    "gguf tensors": Limit(
        lambda n: ["inspect", gguf_of_tensors(n) + ":000000"],
        ENTRIES, 4_000_000, "tensors, over the limit of 262144", GGUF),
    "gguf keys": Limit(gguf_of_keys, ENTRIES, 7_000_000, "keys, over the limit of 262144", GGUF),
    "gguf depth": Limit(gguf_of_depth, 16, 1_000_000, "deeper than the limit of 16", GGUF),
    "gguf alignment": Limit(
        lambda n: ["inspect", gguf(setting(b"general.alignment", n), keys=1)],
        16 * MIB, 2**62, "limit of 16777216", GGUF, past=32 * MIB),
    "gguf parts": Limit(gguf_of_parts, 4096, 2**60, "parts, over the limit of 4096", "m-00001-of-"),
    "contract bytes": Limit(contracts_of_size, 16 * MIB, 2**36, "limit of 16 MiB", CONTRACTS),
    "inherited bytes": Limit(variants_that_inherit, 16, 10_000, "limit of 16 MiB", CONTRACTS),
    "kernels": Limit(kernels, 2**16, 2**28, "limit of 65536 kernels", CONTRACTS),
    "keys of an op": Limit(
        lambda n: validate(op(optional_inputs(n)), KERNEL), 16, 63, "limit of 65536 keys",
        CONTRACTS),
    "block types": Limit(block_types, 256, 20_000, "limit of 256 block types", CONTRACTS),
    "block length": Limit(
        lambda n: block_types(1, n), 65535, 2**31 - 1, "block_length of 2 to 65535", CONTRACTS),
    "block bytes": Limit(
        lambda n: block_types(1, size=n), 65535, 2**31 - 1, "block_bytes of 1 to 65535", CONTRACTS),
    "dims": Limit(
        op_with('dim { name: "D#" }'), 64, 10_000, "`dim` is over the limit of 64", CONTRACTS,
        accepted=False),
    "inputs": Limit(
        lambda n: validate(op(optional_inputs(n - 1))), 64, 10_000,
        "`input` is over the limit of 64", CONTRACTS),
    "outputs": Limit(
        op_with('output { name: "o#"  dtype: "f32"  shape: "[]" }', less=1), 64, 10_000,
        "`output` is over the limit of 64", CONTRACTS),
    "attributes": Limit(
        op_with('attribute { name: "a#"  type: INT  default: "0" }'), 64, 10_000,
        "`attribute` is over the limit of 64", CONTRACTS),
    "lets": Limit(
        op_with('let: "a# = 1"'), 256, 50_000, "`let` is over the limit of 256", CONTRACTS),
    "choices": Limit(choices, 256, 50_000, "`choices` is over the limit of 256", CONTRACTS),
    "union": Limit(
        lambda n: validate(op(dtype="|".join(["scalar"] * n))), 256, 100_000,
        "limit of 256 terms", CONTRACTS),
    "pattern rank": Limit(
        lambda n: validate(op(shape=f"[{'N, ' * (n - 1)}N]", call="f32[1,1,1,1,1,1,1,1]")),
        8, 100_000, "limit of rank 8", CONTRACTS),
    "expression depth": Limit(
        lambda n: rule("(" * (n - 1) + "true" + ")" * (n - 1)), 64, 100_000,
        "deeper than the limit of 64", CONTRACTS),
    "expression terms": Limit(
        lambda n: rule(f"bytes({'x,' * (n - 4)}x) > 0"), 4096, 500_000,
        "limit of 4096 terms", CONTRACTS),
    "lets that double": Limit(
        lambda n: validate(op('let: "a0 = 1"' + "".join(
            f' let: "a{i + 1} = a{i} + a{i}"' for i in range(n)))),
        10, 60, "limit of 4096 terms", CONTRACTS),
    "list": Limit(
        lambda n: rule(f"len(range({n})) > 0"), 16, 2**60, "limit of 16 integers", CONTRACTS),
    "recipe steps": Limit(recipes, 256, 50_000, "over the limit of 256", CONTRACTS),
    "recipe depth": Limit(
        lambda n: recipes(*[1] * n), 16, 500, "deeper than the limit of 16", CONTRACTS),
    "steps written out": Limit(written_out, 4096, 16**15, "limit of 4096 steps", CONTRACTS),
    "words of a step": Limit(
        step_of_operands, 128, 100_000, "limit of 128 operands and attributes", CONTRACTS),
    "call rank": Limit(
        lambda n: explain(f"f32[{'1,' * (n - 1)}1]"), 8, 50_000, "over the limit of 8", "relu"),
    "call bytes": Limit(
        lambda n: explain(f"f32[{n}]"), 2**54, 2**63 - 1, "limit of 2^56 bytes", "relu"),
    "copies": Limit(
        lambda n: explain(f"f32[{2**27},{n}]:t", "--require", "reference"), 2**27 - 1, 2**30,
        "limit of 2^56 bytes"),
    "segments": Limit(library, 256, 65535, "over the limit of 256", "p.so", accepted=False),
    "threads": Limit(lambda n: explain("f32[1]", "--threads", n), 4096, 2**31 - 1, "1 to 4096"),
    "lockfile": Limit(lockfile, 64 * MIB, 2**36, "limit of 64 MiB", "k.lock"),
    "pack name": Limit(lambda n: ["new", "p" * n], 64, 100_000, "up to 64"),
}
# fmt: on


@pytest.mark.parametrize("name", [name for name in LIMITS if LIMITS[name].accepted])
def test_input_at_the_limit_works(capped, name):
    limit = LIMITS[name]
    capped(limit.words(limit.at), status=0)


@pytest.mark.parametrize("distance", ["just", "far"])
@pytest.mark.parametrize("name", LIMITS)
def test_input_past_the_limit_is_refused(capped, name, distance):
    limit = LIMITS[name]
    size = limit.far if distance == "far" else limit.past or limit.at + 1
    printed = capped(limit.words(size), status=1)
    assert limit.message in printed and limit.source in printed, printed[:1000]


@pytest.mark.parametrize(("seconds", "status"), [("86400", 0), ("86401", 1), ("1e300", 1)])
def test_the_longest_time_to_load(capped, monkeypatch, tmp_path, seconds, status):
    monkeypatch.setenv("KEYWAY_CACHE_DIR", str(tmp_path))  # A known provider is not tried again.
    monkeypatch.setenv("KEYWAY_LOAD_TIMEOUT", seconds)
    assert ("up to 86400" in capped(["providers"], status)) == bool(status)


def dead_ends():
    """No key lacks the first optional input, and there are 13^59 ways to find that out."""
    output = 'output { name: "z"  dtype: "same_as(i0)"  shape: "[]" }'
    return validate(op(optional_inputs(60, "scalar") + output, call="f32[2] f32[]"), KERNEL)


def one_long_name():
    return ["inspect", gguf(text(b"n" * 20_000) + EMPTY + repeated(TENSOR, 5000), tensors=5001)]


def added_to(file):
    return ["run", "relu", npy(), "-o", f"{file}:new"]


# Inputs that are within the limits, but whose cost or result need not be.
WITHIN = {
    "a finding in every op": (lambda: validate("op {}" * 15_000), 1, "c.textproto:2: error"),
    "a finding in all of a list": (
        lambda: validate(op("rule: [" + numbered('"z"', 60_000, ",") + "]")),
        1,
        "60000 errors",
    ),
    "dtypes that lead nowhere": (dead_ends, 1, "limit of 65536 keys"),
    "one long name in a table": (one_long_name, 0, "004999"),
    "a file larger than the address space": (
        lambda: ["inspect", write(NPY, b"", 2**36)],
        1,
        "x.npy: cannot map its 68719476736 bytes",
    ),
    "a tensor too many": (
        lambda: added_to(gguf_of_tensors(ENTRIES)),
        1,
        "m.gguf: would be over the limit of 262144 tensors",
    ),
    "a header that outgrows the limit": (
        lambda: added_to(gguf_of_length(HEADER)),
        1,
        "m.gguf: its header would be over the limit of 100 MB",
    ),
}


@pytest.mark.parametrize("name", WITHIN)
def test_input_within_the_limits_stays_within_the_caps(capped, sanitized, name):
    if sanitized and "address space" in name:
        pytest.skip("there is no cap on memory")
    words, status, message = WITHIN[name]
    printed = capped(words(), status)
    size, end = len(printed), printed[-1000:]
    assert message in end and size < 32 * MIB


GRAPHS = """
import keyway

def attempt(build, size, **limits):
    try:
        build(keyway.Graph(**limits), size)
        print("accepted")
    except keyway.Error as error:
        print(error)

def tensors(g, count, length=4, literal=False):
    values = [g.input("f32", (length,))]
    while len(values) < count:
        values.append(g.apply("relu", values[-1]))
    g.compile(values[:1], values[-1:], literal=literal)
    print("accepted")
    g.apply("relu", values[-1])

attempt(tensors, 2**15)
attempt(tensors, 2**15 + 1, max_tensors=2**16)
attempt(lambda g, count: tensors(g, count, 2**53, True), 80, max_elements=2**56, max_bytes=2**56)
for size in 2**30, 2**30 + 1, 2**50:
    attempt(lambda g, count: g.input("u8", (count,)), size)
for size in 2**29, 2**29 + 1, 2**30:
    attempt(lambda g, count: g.input("f64", (count,)), size)
"""


def test_the_limits_of_a_graph(capped):
    """In one process, since Python is slow to start."""
    expected = ["accepted", "limit of 32768 tensors", "accepted", "limit of 32768 nodes"]
    expected += ["together are over the limit of 2^60 bytes"]
    expected += ["accepted", *["elements, which is over the limit of 1073741824"] * 2]
    expected += ["accepted", *["bytes, which is over the limit of 4294967296"] * 2]
    printed = capped([sys.executable, "-c", GRAPHS], status=0).splitlines()
    for message, line in zip(expected, printed, strict=True):
        assert message in line
