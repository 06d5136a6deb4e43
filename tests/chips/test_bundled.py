import ast

import pytest

from npusim import InputError, asc
from npusim.asc.chip_names import name_problems
from npusim.chips import FEATURES, bundled_chips, load_chip
from npusim.isa.instruction import INSTRUCTIONS
from npusim.tools.chips import describe_chips
from support import ROOT, kinds, local, python, run

# Facts about the chips that no instruction or check depends on yet.
NOT_ASKED_ABOUT = {"SIMT"}
each_chip = pytest.mark.parametrize("chip", bundled_chips(), ids=lambda chip: chip.name)


@pytest.mark.parametrize(
    ("name", "cores", "mhz", "ub_kib", "event_ids", "is_calibrated"),
    [
        ("910B", 48, 1850, 192, 8, True),
        ("Ascend910B4-1", 40, 1500, 192, 8, True),
        ("910a", 32, 1000, 256, 4, False),
        ("ascend910a", 32, 1000, 256, 4, False),
        ("310P", 8, 1060, 256, 8, False),
        ("Ascend310P1", 10, 1060, 256, 8, False),
        ("950", 72, 1800, 248, 8, True),
        ("ASCEND950PR_9589", 64, 1650, 248, 8, True),
    ],
)
def test_sizes(name, cores, mhz, ub_kib, event_ids, is_calibrated):
    chip = load_chip(name)
    sizes = chip.vector_cores, chip.clock_mhz, chip.ub_size / 1024, chip.event_ids, chip.calibrated
    assert sizes == (cores, mhz, ub_kib, event_ids, is_calibrated)


def test_an_unknown_name_is_answered_with_the_choices():
    with pytest.raises(InputError, match="310p, 910a, 910b, 950"):
        load_chip("920")


@each_chip
def test_every_name_is_an_instruction_a_feature_or_a_type(chip):
    assert list(name_problems(chip)) == []


def source_nodes():
    sources = [path for path in (ROOT / "npusim").rglob("*.py") if path.parent.name != "chips"]
    return [node for path in sources for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]


def test_every_feature_is_one_that_the_code_asks_about():
    texts = {node.value for node in source_nodes() if isinstance(node, ast.Constant)}
    # The code puts a pattern's number after "GatherMask pattern ".
    assert {feature for feature in FEATURES if feature.rstrip("7") not in texts} <= NOT_ASKED_ABOUT


def test_every_feature_that_the_code_asks_about_is_known():
    asked = {
        node.args[0].value
        for node in source_nodes()
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("has", "require_feature")
        if isinstance(node.args[0], ast.Constant)
    }
    assert "zero mask" in asked
    assert asked <= FEATURES.keys() | {instruction.name for instruction in INSTRUCTIONS.values()}


@each_chip
def test_every_difference_in_types_is_one(chip):
    declared = {instruction.name: instruction.types for instruction in INSTRUCTIONS.values()}
    for name, types in chip.extra_types.items():
        assert set(types).isdisjoint(declared[name]), name
    for name in chip.missing_types.keys() - {"*"}:
        parts = {part for entry in declared[name] for part in (entry, *entry.split(":")[0].split("->"))}
        assert parts >= set(chip.missing_types[name]), name


@pytest.mark.parametrize(
    ("call", "dtype", "chips"),
    [
        (lambda x: asc.add(x, x, x, 8), asc.int16, "310p 910b 950"),
        (lambda x: asc.add(x, x, x, 8), asc.uint32, "950"),
        (lambda x: asc.add(x, x, x, 8), asc.bfloat16, "950"),
        (lambda x: asc.maxs(x, x, 1, 8), asc.float32, "310p 910b 950"),
        (lambda x: asc.shift_left(x, x, 1, 8), asc.int32, "910b 950"),
        (lambda x: asc.reduce_max(x, x[64:], x[128:], 8), asc.float32, "310p 910b 950"),
        (lambda x: asc.cast(x, x, asc.RoundMode.CAST_FLOOR, 8), asc.float32, "910b 950"),
        (lambda x: asc.sync_all(), asc.float32, "910b 950"),
    ],
)
@each_chip
def test_what_a_chip_lacks_is_unsupported_and_names_the_chips_that_have_it(chip, call, dtype, chips):
    report = run(lambda: call(local(0, 256, dtype)), chip=chip)
    if chip.name in chips.split():
        assert not report.findings
    else:
        assert kinds(report) == ["unsupported"]
        assert f"the {', '.join(chips.split())} ha" in str(report)


def test_the_listing_has_every_name():
    listing = describe_chips()
    assert listing.startswith("910b (default)")
    assert listing.count("uncalibrated") == 2
    for chip in bundled_chips():
        assert all(name in listing for name in (chip.name, *chip.variants, *chip.lacks))


def test_the_default_chip_loads_without_the_code_for_users_files():
    code = "import sys, npusim; npusim.Device(); print({'cattrs', 'npusim.chips.user_file'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"
