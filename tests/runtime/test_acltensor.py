"""Descriptors, plans and the registry."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import numpy as np
import pytest

import npusim
from npusim.runtime import DeviceArray, Event, Stream, elementwise, empty, to_device
from npusim.runtime.acltensor import (
    Operand,
    Operation,
    Plan,
    Preference,
    Registry,
    Solution,
    SolutionKey,
    Status,
    TensorDescriptor,
    TensorError,
    operation_for,
    registry,
    run_tiled,
    solution,
)
from support import ROOT, SHARED, command, kinds, needs_shared

X = np.arange(6, dtype=np.float32)
INTEGERS = X.astype(np.int32)
SIX, MATRIX = TensorDescriptor([6]), TensorDescriptor([2, 3])
ADD = operation_for("i,i->i", SIX, SIX, ops="add")


@pytest.fixture(autouse=True)
def device():
    with npusim.Device("910b") as device:
        yield device
    registry.reset()
    assert not device.report.findings


@needs_shared
def test_the_vendors_cases():
    cases = json.loads((SHARED / "spec" / "host-cases.json").read_text(encoding="utf-8"))["cases"]
    cases = [case for case in cases if case["kind"] == "acltensor_binary"]
    assert cases
    for case in cases:
        given, expected = case["input"], case["expect"]
        tensor = TensorDescriptor(given["extents"], {"R_32F": "float32"}[given["dtype"]], given["strides"])
        inputs = [Operand(tensor, given["modes"], given[name]) for name in ("opA", "opC")]
        operation = Operation(inputs, Operand(tensor, given["modes"]), given["opAC"], {"32F": 4}[given["compute"]])
        arrays = (np.array(given[name], np.float32) for name in "AC")
        result = Plan(operation).execute(*arrays, scales=[given["alpha"], given["gamma"]])
        assert expected["status"] == Status.SUCCESS
        np.testing.assert_allclose(result, expected["D"], atol=expected["atol"])


def add(*operands, equation="i,i->i", ops="add", **options):
    return elementwise(equation, *operands, ops=ops, **options)


def into(tensor, modes="ij"):
    return Operation([Operand(MATRIX, "ij")] * 2, Operand(tensor, modes), "add")


INVALID = {
    "at least one mode": lambda: TensorDescriptor([]),
    "negative": lambda: TensorDescriptor([2, -1]),
    "sequences of integers": lambda: TensorDescriptor([2.5]),
    "need 2 strides": lambda: TensorDescriptor([2, 3], strides=[1]),
    "need 2 modes": lambda: Operand(MATRIX, "i"),
    "needs a TensorDescriptor": lambda: Operand(None, "i"),
    "must be an Operand": lambda: Operation([None, None], ADD.output, "add"),
    "other than NONE": lambda: Operation(ADD.inputs, ADD.output, "add", 0),
    "D takes no unary": lambda: Operation(ADD.inputs, Operand(SIX, "i", "exp"), "add"),
    "overlap or interleave": lambda: into(TensorDescriptor([2, 3], strides=[2, 1])),
    "repeat a label": lambda: into(MATRIX, "ii"),
    "made from an Operation": lambda: Plan(None),
    "is no Algorithm": lambda: Preference(3),
    "cannot be one operand's": lambda: add(X, X, unary=["add", "identity"]),
    "cannot join two": lambda: add(X, X, ops="identity"),
    "'plus' is no Operator": lambda: add(X, X, ops="plus"),
    "126 is no Operator": lambda: add(X, X, ops=126),
    "joined by 1": lambda: add(X, X, ops=["add", "add"]),
    "two or three inputs": lambda: add(X, equation="i->i"),
    "take 2 unary": lambda: add(X, X, unary=["exp"]),
    "take 2 scales": lambda: add(X, X, scales=[1]),
    "a real number": lambda: add(X, X, scales=[1j, 1]),
    "0.5 is not": lambda: add(INTEGERS, INTEGERS, scales=[0.5, 1]),
    "2147483648 is not": lambda: add(INTEGERS, INTEGERS, scales=[2**31, 1]),
    "6 in A but 5 in C": lambda: add(X, X[1:]),
    "leave the mode out": lambda: add(X, X[:1]),
    "which D lacks": lambda: add(X, X, equation="i,j->i"),
    "extent is unknown": lambda: add(X, X, equation="i,i->ij"),
    "is no equation": lambda: add(X, X, equation="i,i"),
    "the call has 3": lambda: add(X, X, X),
    "gives it the modes 'ij'": lambda: add(X, X, equation="ij,i->ij"),
    "not list": lambda: add(X, [1.0] * 6),
    "read-only": lambda: add(X, X, out=np.broadcast_to(X, 6)),
    "must be a Stream": lambda: add(X, X, stream=1),
    "not NoneType": lambda: Plan(ADD).execute(X, None),
    "as `out=`": lambda: Plan(ADD).execute(X, X, X),
    "has only 5": lambda: Plan(ADD).execute(X, X[1:]),
    "holds int32": lambda: Plan(ADD).execute(X, INTEGERS),
    "plain buffer": lambda: Plan(ADD).execute(X, X[::-1]),
    "not packed": lambda: Plan(into(TensorDescriptor([2, 3], strides=[4, 1]))).execute(X, X),
    "must be a function": lambda: Solution(SolutionKey("add", "float32"), None),
    "2 or 3 inputs": lambda: SolutionKey("add", "float32", arity=1),
    "0 for any": lambda: SolutionKey("add", "float32", rank=-1),
}
NOT_SUPPORTED = {
    "into float64": lambda: add(X.astype(float), X.astype(float)),
    "complex64 cannot be": lambda: add(X.astype(np.complex64), X),
    "for div of 2 inputs into int32": lambda: add(INTEGERS, INTEGERS, ops="div"),
    "div has no exact": lambda: add(INTEGERS, INTEGERS, INTEGERS, equation="i,i,i->i", ops=["div", "add"]),
    "exp has no exact": lambda: add(INTEGERS, INTEGERS, unary=["exp", "exp"]),
    "C is int32 and D float32": lambda: add(X, INTEGERS),
    "compute in float64": lambda: Plan(Operation(ADD.inputs, ADD.output, "add", "float64")),
    "the limit is": lambda: Plan(into(TensorDescriptor([2, 3], strides=[2**31, 1]))),
    "not whole elements": lambda: add(X, np.zeros(6, "f4,i1")["f0"]),
}


@pytest.mark.parametrize("words", INVALID | NOT_SUPPORTED)
def test_a_refusal_has_a_status_and_names_its_cause(words, device):
    with pytest.raises(TensorError, match=re.escape(words)) as refusal:
        (INVALID | NOT_SUPPORTED)[words]()
    assert refusal.value.status == (7 if words in INVALID else 15)
    assert not device.report.launches


@pytest.mark.parametrize("chip", ["910a", "310p"])
def test_chips_without_exact_copies_are_refused(chip):
    with npusim.Device(chip), pytest.raises(TensorError, match="DataCopyPad") as refusal:
        add(X, X)
    assert refusal.value.status is Status.ARCH_MISMATCH


def test_plans_that_share_a_preference_keep_their_own_solutions():
    calls, preference = [], Preference()
    first = Plan(ADD, preference)
    solution("add", np.float32, rank=1)(calls.append)
    second = Plan(ADD, preference)
    assert (first.execute(X, X) == 2 * X).all() and not calls
    second.execute(X, X, scales=[2, 3])
    assert [call.scales for call in calls] == [(2, 3)]
    assert first.solution.id != second.solution.id


def test_the_exact_rank_comes_first_and_a_key_is_replaced():
    own = Registry()
    keys = [SolutionKey("mul", "float16", rank) for rank in (0, 2, 3, 3)]
    generic, second, _, third = solutions = [Solution(key, run_tiled) for key in keys]
    own.register_all(solutions)
    assert [own.find(SolutionKey("mul", "float16", rank)) for rank in (1, 2, 3)] == [generic, second, third]
    assert len(own) == 3
    others = ("mul", "float16", 2, 3), ("mul", "float32", 2), ("add", "float16", 2)
    assert [own.find(SolutionKey(*key)) for key in others] == [None] * 3


def test_a_refused_batch_registers_nothing():
    own = Registry()
    with pytest.raises(TensorError):
        own.register_all([Solution(SolutionKey("add", "float32"), run_tiled), None])
    assert own.solutions() == []


def test_reset_brings_back_the_bundled_solutions():
    registry.clear()
    with pytest.raises(TensorError, match="no solution"):
        add(X, X)
    registry.reset()
    assert (add(X, X) == 2 * X).all()


def test_threads_register_and_execute_at_once(device):
    before = len(registry)

    def work(number):
        registry.register_all(Solution(SolutionKey("sub", "float32", 50 * number + n), run_tiled) for n in range(1, 51))
        with device:
            return len(registry) - before, add(X, X, ops="sub", scales=[number, 1])

    with ThreadPoolExecutor(4) as pool:
        for number, (added, result) in enumerate(pool.map(work, range(12))):
            assert added % 50 == 0
            assert (result == (number - 1) * X).all()
    assert len(registry) == before + 600


def test_a_solution_gets_the_workspace_that_it_asks_for():
    sizes = []

    @solution("add", "float32", workspace_size=lambda operation: 4 * operation.output.tensor.size)
    def needy(arguments):
        sizes.append(arguments.workspace.nbytes)

    plan = Plan(ADD)
    plan.execute(X, X)
    plan.execute(X, X, workspace=np.empty(32, np.uint8))
    assert (plan.workspace_size, sizes) == (24, [24, 32])
    with pytest.raises(TensorError) as refusal:
        plan.execute(X, X, workspace=np.empty(23, np.uint8))
    assert refusal.value.status == 19


def test_a_solution_gets_the_memory_under_a_view_and_not_a_copy():
    calls, whole = [], np.zeros((4, 10), np.float32)
    solution("add", "float32")(calls.append)
    add(whole[::-1, 1::4].T, X[:3], equation="ij,i->ij")
    buffer, tensor = calls[0].inputs[0], calls[0].operation.inputs[0].tensor
    assert (buffer.ctypes.data - whole.ctypes.data, buffer.shape) == (4, (39,))
    assert (tensor.strides, tensor.origin) == ((4, -10), 30)


def test_device_arrays_stay_on_the_device():
    a = np.arange(130 * 70, dtype=np.float32).reshape(130, 70)
    on_device = to_device(a)
    first = add(on_device, to_device(a[0]), equation="ij,j->ji")
    second = add(first, a, equation="ji,ij->ij", ops="sub")
    assert isinstance(first, DeviceArray) and isinstance(second, DeviceArray)
    assert (second.copy_to_host() == a[0]).all()
    assert add(on_device[:0], on_device[:0], equation="ij,ij->ji").shape == (70, 0)


def test_a_plan_is_queued_on_a_stream_without_waiting(device):
    plan = Plan(operation_for("ij,ji->ij", MATRIX, TensorDescriptor([3, 2]), ops="mul"))
    x, out, stream, gate = to_device(X), empty(6), Stream(), Event("latch")
    stream.wait_event(gate)
    assert plan.execute(x, x, out=out, stream=stream) is out
    assert not device.report.launches
    gate.record()
    stream.synchronize()
    assert (out.copy_to_host().reshape(2, 3) == X.reshape(2, 3) * X.reshape(3, 2).T).all()


def test_plans_on_unordered_streams_race():
    with npusim.Device("910b", on_error="collect") as device:
        x, y, streams = to_device(X), empty(6), (Stream(), Stream())
        add(x, x, out=y, stream=streams[0])
        add(y, y, stream=streams[1])
        for stream in streams:
            stream.synchronize()
    assert kinds(device.report) == ["stream-race"]


def test_a_strided_device_tensor_is_updated_in_place_and_its_gaps_are_left():
    whole = np.arange(3000 * 7, dtype=np.int32).reshape(3000, 7)
    tensor, x = TensorDescriptor([3000, 3], "int32", [-7, 2]), to_device(whole)
    Plan(operation_for("ij,ij->ij", tensor, tensor, ops="add", output=tensor)).execute(x, x, out=x)
    whole[:, :5:2] *= 2
    assert (x.copy_to_host() == whole).all()


def test_other_overlaps_on_the_device_are_refused():
    x = to_device(np.zeros((4, 4), np.float32))
    with pytest.raises(TensorError, match="C overlaps D"):
        add(x, x, equation="ij,ji->ij", out=x)
    with pytest.raises(TensorError, match="A overlaps D"):
        add(x[1:], x[:3], equation="ij,ij->ij", out=x[:3])


def test_the_manuals_examples_run_clean(tmp_path):
    page = (ROOT / "docs" / "elementwise.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert examples
    (tmp_path / "examples.py").write_text("\n".join(examples))
    outcome = command("run", tmp_path / "examples.py")
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("is_default", [True, False])
def test_a_call_outside_any_with_block_waits_for_no_stream(is_default):
    device = npusim.Device("910b", on_error="collect")
    with device:
        x, y, gate, (held, first, second) = to_device(X), empty(6), Event("latch"), (Stream() for _ in range(3))

    def program():
        held.wait_event(gate)
        add(x, x, out=y, stream=first)
        add(y, y, stream=second)
        gate.record(first)

    with (device if is_default else npusim.Device()).supervise():
        Context().run(program)
    assert kinds(device.report) == ["stream-race"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Plan(ADD, Registry()), "must be a Preference, not Registry"),
        (lambda: Preference(registry=[]), "must be a Registry, not list"),
        (lambda: registry.find("add"), "found by its SolutionKey, not by a str"),
        (lambda: Plan(ADD).execute(X, X, scales=[1e50, 1]), "the scale 1e.50 does not fit float32"),
        (lambda: Plan(ADD).execute(X, X, scales=[10**400, 1]), "does not fit float32"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(TensorError, match=message):
        call()
