import attrs
import numpy as np
import pytest

import npusim
from npusim import InputError, asc
from npusim.programs import add, gelu, rms_norm, softmax
from npusim.runtime import DeviceArray, Stream, memcpy_async, to_device
from npusim.runtime.graph import (
    Copy,
    Custom,
    Elementwise,
    FusedGelu,
    Gelu,
    Graph,
    KernelLaunch,
    Request,
    RequestV1,
    RmsNorm,
    Softmax,
    TensorSpec,
    Transpose,
    compile_graph,
)

X = np.arange(64, dtype=np.float32)
SIDE, EVENT = Request("stream", "side", required=True), Request("event", required=True)


def plan_of(operator, *inputs, before=0, compiling=None, **options):
    """The operator as node y, which reads x through a chain of `before` copies."""
    graph = Graph()
    source = graph.input("x", X.shape)
    for number in range(before):
        source = graph.add(f"copy{number}", Copy(), source)
    graph.output(graph.add("y", operator, source, *inputs, **options))
    return compile_graph(graph, **compiling or {})


def kinds_found(plan):
    with npusim.Device(on_error="collect") as device:
        plan.run(x=X)
    return {finding.kind for finding in device.report.findings}


def test_a_kernel_is_held_to_its_tensors_although_the_arena_goes_on():
    assert kinds_found(plan_of(KernelLaunch(add.add_kernel, args=[64, 64, 2]), "x")) == set()
    assert "out-of-bounds" in kinds_found(plan_of(KernelLaunch(add.add_kernel, args=[65, 65, 2]), "x"))


@pytest.mark.parametrize("attached", [[], [attrs.evolve(SIDE, depends_on=[0])]])
def test_an_unwritten_output_is_found_even_in_reused_memory(attached):
    plan = plan_of(Custom(lambda context: None), before=3, attached=attached)
    assert plan.tensors["y"].offset == plan.tensors["copy1"].offset
    assert kinds_found(plan) == {"uninitialized-read"}


def test_memory_that_is_shared_too_soon_is_a_stream_race():
    graph = Graph()
    graph.output(*(graph.add(name, Copy(), "x") for name in "ab"), graph.input("x", X.shape))
    plan = compile_graph(graph)
    clash = plan.tensors["b"]._replace(offset=plan.tensors["a"].offset)
    assert kinds_found(attrs.evolve(plan, tensors={**plan.tensors, "b": clash})) == {"stream-race"}


@asc.jit
def accumulate(x, total):
    x_gm, total_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    total_gm.set_global_buffer(total)
    tile = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, 64)
    asc.data_copy(tile, x_gm, 64)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.set_atomic_add(asc.float32)
    asc.data_copy(total_gm, tile, 64)
    asc.set_atomic_none()


@pytest.mark.parametrize("policy", ["early", "per_node"])
def test_atomic_outputs_start_as_zeros_in_every_run(policy):
    plan = plan_of(KernelLaunch(accumulate, 3, zeroed=[0]), before=3, compiling={"clean_policy": policy})
    for _ in range(2):
        np.testing.assert_array_equal(plan.run(x=X).outputs["y"], 3 * X)


def copy_without_forking(context):
    memcpy_async(context.outputs[0], context.inputs[0], context.attached_streams[0])


@pytest.mark.parametrize(("depends_on", "kinds"), [([0], set()), ([], {"stream-race"})])
def test_a_value_dependency_orders_the_attached_stream(depends_on, kinds):
    side = attrs.evolve(SIDE, depends_on=depends_on)
    assert kinds_found(plan_of(Custom(copy_without_forking), before=3, attached=[side])) == kinds


def test_a_node_signals_with_its_attached_notifies():
    def relay(context):
        (side,), (there, back) = context.attached_streams, context.notifies
        there.wait(side)
        copy_without_forking(context)
        back.record(side)
        there.record(context.stream)
        back.wait(context.stream)

    plan = plan_of(Custom(relay), before=1, attached=[RequestV1("stream", "k"), RequestV1("notify", "k", "g", 2)])
    np.testing.assert_array_equal(plan.run(x=X).outputs["y"], X)


def test_forking_says_what_was_not_requested():
    with pytest.raises(InputError, match="node `y`: forking needs an attached event"):
        plan_of(Gelu(), attached=[SIDE]).run(x=X)


def test_an_exception_names_its_node():
    with pytest.raises(ZeroDivisionError) as caught:
        plan_of(Custom(lambda context: 1 / 0)).run(x=X)
    assert caught.value.__notes__ == ["in node `y` of the graph"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "`x` is missing"),
        ({"x": X, "z": X}, "unknown input `z`"),
        ({"x": X[1:]}, r"float32\[64\], not float32\[63\]"),
    ],
)
def test_inputs_are_checked(inputs, message):
    with pytest.raises(InputError, match=message):
        plan_of(Copy()).run(inputs)


def test_device_arrays_stay_on_the_device():
    result = plan_of(Copy()).run(x=to_device(X)).outputs["y"]
    assert isinstance(result, DeviceArray)
    np.testing.assert_array_equal(result.copy_to_host(), X)


def test_branches_overlap_in_time():
    graph = Graph()
    graph.output(*(graph.add(name, Gelu(), "x") for name in "abcd"), graph.input("x", X.shape))
    parallel, serial = (compile_graph(graph, single_stream=single).run(x=X).time_us for single in (False, True))
    assert serial == pytest.approx(4 * parallel, rel=0.01) and parallel > 0


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(5, 37), (1, 3), (0, 8), (3, 0)])
def test_bundled_operators(shape, dtype):
    x, gains = (np.random.default_rng(0).standard_normal(each).astype(dtype) for each in (shape, shape[1:]))
    graph = Graph()
    graph.input("x", shape, dtype), graph.input("gains", shape[1:], dtype)
    graph.add("softmax", Softmax(), "x", attached=[SIDE, attrs.evolve(SIDE, name="third"), EVENT])
    graph.add("norm", RmsNorm(0.1), "x", "gains", attached=[SIDE, EVENT])
    graph.add("turned", Transpose(), "x")
    graph.add("fused", FusedGelu(), "turned", "gains", "x")
    expected = {
        "softmax": softmax.reference(x),
        "norm": rms_norm.reference(x, gains, 0.1),
        "fused": gelu.reference(x.T),
        "fused:1": gelu.reference(gains),
        "fused:2": gelu.reference(x),
    }
    graph.output(*expected)
    with npusim.Device() as device:
        outputs = compile_graph(graph).run(x=x, gains=gains).outputs
    assert device.report.findings == []
    for name, array in expected.items():
        np.testing.assert_allclose(outputs[name], array, rtol=2e-3, atol=1e-6)


def test_tensors_of_no_dimensions():
    graph = Graph()
    graph.input("x", X.shape), graph.input("factor", [])
    graph.add("square", Elementwise(",->", ["mul"]), "factor", "factor")
    graph.output(graph.add("y", Elementwise("i,->i", ["mul"]), "x", "square"))
    np.testing.assert_array_equal(compile_graph(graph).run(x=X, factor=np.array(3, np.float32)).outputs["y"], 9 * X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plan_of(Gelu(), attached=SIDE), "node `y`: `attached` must be a list"),
        (lambda: plan_of(Gelu(), after=3), "node `y`: `after` must be a list"),
        (lambda: plan_of(Gelu(), stream=Stream()), "node `y`: `stream` is a label"),
        (lambda: plan_of(Gelu(), attached=[attrs.evolve(SIDE, depends_on=0)]), "`depends_on` must be a list"),
        (lambda: plan_of(Custom(print, outputs=TensorSpec([1]))), "node `y`: `outputs` must be a list"),
        (lambda: plan_of(Custom(print, zeroed=True)), "node `y`: `zeroed` must be a list"),
        (lambda: plan_of(Custom(print, args="text")), "node `y`: `args` must be a list"),
        (lambda: plan_of(KernelLaunch(accumulate, args=3)), "node `y`: `args` must be a list"),
        (lambda: plan_of(KernelLaunch(accumulate, 1.5)), "node `y`: a launch takes .* not 1.5"),
        (lambda: plan_of(RmsNorm("small"), "x"), "node `y`: epsilon must be"),
        (lambda: plan_of(Elementwise("i,i->i", "add", scales=2), "x"), "node `y`: 2 inputs take 2 scales, not 1"),
        (lambda: plan_of(Elementwise("i,i->i", "add", scales=["a", 1]), "x"), "node `y`: a scale is a real number"),
        (lambda: plan_of(Copy(), compiling={"streams": "2"}), "at least 1 stream, not '2'"),
        (lambda: compile_graph("graph.json"), "`load_graph`"),
        (lambda: plan_of(Copy()).run(X), "inputs are given by name"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_runs(call, message):
    with pytest.raises(InputError, match=message):
        call()
