"""Valid files, damaged at random. Under caps on memory and time, each gives a result or a clear error."""

import contextlib
import io
import signal
import tempfile
import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import jitdnn as jd
from examples.llama import Llama
from jitdnn.cli import main
from tests.examples.test_llama import write
from tests.stress.test_parsers import BATCH, MARKET

_MORE_BYTES, _SECONDS = 1 << 30, 20
_CLEAR_ERRORS = ValueError, NotImplementedError, MemoryError, IndexError
_NUMBERS = [0, 0, 1, 1, 2, 3, 5, -1, -1, -2, -5, 7, 16, 64, 1000, 2**20, 2**31 - 1, 2**31, 2**40, 2**63 - 1]
_WORDS = [b"-1", b"0", b"99999999999", b"1e999", b"nan", b" ", b"\n", b"x", b":", b"--", b"\\", b"\xff", b"%"]


class TooSlow(BaseException):
    pass


def _give_up(*_):
    raise TooSlow


@contextlib.contextmanager
def _capped():
    """On the memory that it adds, and on the CPU's time."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_AS)
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + _MORE_BYTES, limits[1]))
    signal.signal(signal.SIGPROF, _give_up)
    signal.setitimer(signal.ITIMER_PROF, _SECONDS)
    try:
        yield
    except TooSlow as error:
        raise AssertionError(f"it took more than {_SECONDS} s") from error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)


@dataclass
class Damaged:
    name: str
    content: bytes
    changes: list
    use: object  # takes the path and the level

    def __str__(self):
        return f"{self.name}, with {'; '.join(self.changes)}"

    def check(self, draw, isa, threads):
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), _capped():
            warnings.simplefilter("ignore")
            (path := Path(folder, self.name)).write_bytes(self.content)
            self.use(path, isa)


def _edit_bytes(draw, content, reach=None, words=()):
    """In place, among the first `reach`."""
    at, count = draw.randrange(min(reach or len(content), len(content)) or 1), draw.choice([1, 1, 4, 8])
    number = (draw.choice(_NUMBERS) % 256**count).to_bytes(count, "little")
    end, new = draw.choice(
        [
            *[(at + count, number), (at + 1, draw.randbytes(1))] * 3,
            *[(at + draw.randint(0, 2), word) for word in words],
            (at + count, b""),
            (at, content[at : at + draw.size(40)]),
            (len(content), b""),
        ]
    )
    content[at:end] = new
    return f"bytes {at}:{end} as {bytes(new)}"


def _with_edited_bytes(draw, name, original, use, **how):
    content = bytearray(original)
    return Damaged(name, content, [_edit_bytes(draw, content, **how) for _ in range(draw.size(3))], use)


# ONNX


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        for each in (value if field.is_repeated else [value]) if field.message_type else ():
            yield from _fields(each)


def _edit_field(draw, model):
    """The file stays a protobuf, so that the damage reaches the operators."""
    fields = list(_fields(model))
    names = [name for node in model.graph.node for name in (*node.input, *node.output)]
    weights = [6 if field.name in ("i", "ints", "dims", "raw_data", "f", "s") else 1 for _, field in fields]
    ((message, field),) = draw.choices(fields, weights)
    old = getattr(message, field.name)
    if field.is_repeated and (field.message_type or draw.chance(0.3)):
        at = draw.randrange(len(old))
        old.append(old[at]) if draw.chance(0.5) else old.pop(at)
        return f"{field.name}[{at}] added or dropped"
    if field.message_type:
        message.ClearField(field.name)
        return f"no {field.name}"
    if field.name == "raw_data" and message.data_type == onnx.TensorProto.INT64 and len(old) >= 8:
        at = 8 * draw.randrange(len(old) // 8)
        message.raw_data = old[:at] + np.int64(new := draw.choice(_NUMBERS)).tobytes() + old[at + 8 :]
        return f"{message.name}[{at // 8}] = {new}"
    value = old[at := draw.randrange(len(old))] if field.is_repeated else old
    choices = {str: [*names, "", "Add"], bytes: [b"", b"\xff"], float: [0, -1, 1e30, np.nan, np.inf]}
    new = draw.choice(choices.get(type(value), _NUMBERS))
    with contextlib.suppress(ValueError):  # the field cannot hold it
        old.__setitem__(at, new) if field.is_repeated else setattr(message, field.name, new)
    return f"{field.name} of {getattr(message, 'name', '')!r} = {new!r}"


@cache
def _standard_models():
    """The standard's test of each operator. All inputs but the first become weights, which the file holds."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found, cases = defaultdict(list), collect_testcases(None)
    for case in cases:
        inputs = case.data_sets[0][0]
        if (
            inputs
            and "expanded" not in case.name
            and all(isinstance(x, np.ndarray | np.generic) for x in inputs)
        ):
            for info, values in zip(case.model.graph.input[1:], inputs[1:], strict=True):
                case.model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), info.name))
            if case.model.ByteSize() < 20_000:
                found[case.model.graph.node[0].op_type].append((case.name, case.model, inputs[0]))
    return list(found.values())


def _run_model(x, path, isa):
    with contextlib.suppress(*_CLEAR_ERRORS):
        jd.load(path, isa=isa)(x)


def damaged_model(draw, name, original, x):
    name, use = f"{name}.onnx", partial(_run_model, x)
    if draw.chance(0.25):
        return _with_edited_bytes(draw, name, original.SerializeToString(), use)
    (model := onnx.ModelProto()).CopyFrom(original)
    changes = [_edit_field(draw, model) for _ in range(draw.size(2))]
    return Damaged(name, model.SerializeToString(), changes, use)


def onnx_file(draw):
    while True:
        yield damaged_model(draw, *draw.choice(draw.choice(_standard_models())))


# GGUF


@cache
def _llama(kind):
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "model.gguf"), kind)
        return path.read_bytes()


def _run_llama(path, isa):
    """These are the errors that the example's command line puts in one line."""
    with contextlib.suppress(ValueError, TypeError, OSError):
        Llama(path).feed([2, 3])


def gguf_file(draw):
    """Any bits make valid weights, so the damage is to what comes before them."""
    original = _llama(draw.choice(["F16", "Q4_0", "Q8_0"]))
    while True:
        yield _with_edited_bytes(draw, "model.gguf", original, _run_llama, reach=2400)


# The command line's files


def _run_command(words, path, isa):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main([*words, str(path), "--isa", isa])
    assert (status, len(errors.getvalue().splitlines())) in ((0, 0), (2, 1)), errors.getvalue()[:500]


def batch_file(draw):
    use = partial(_run_command, ["check", "matmul", "--batch"])
    while True:
        yield _with_edited_bytes(draw, "list", BATCH.encode(), use, words=_WORDS)


def market_file(draw):
    header = draw.choice(["real symmetric", "real general", "integer skew-symmetric", "pattern general"])
    original, use = MARKET.replace("real symmetric", header), partial(_run_command, ["check", "sparse"])
    if "pattern" in header or "integer" in header:
        original = original.replace("1 1 +5.0", "2 1 5").replace("-1e3", "-7")
    while True:
        yield _with_edited_bytes(draw, "m.mtx", original.encode(), use, words=_WORDS)
