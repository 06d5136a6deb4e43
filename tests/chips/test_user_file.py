import re
import shutil
from pathlib import Path

import attrs
import numpy as np
import pytest

import npusim
from npusim import InputError, asc
from npusim.asc.chip_names import check_names
from npusim.chips import bundled_chips, load_chip
from npusim.chips.user_file import FILE, LARGEST_UB
from npusim.programs.add import add
from support import ROOT, command, kinds, local, run

STORED = Path(__file__).with_name("format_1.toml")
START = 'format = 1\nbase = "910b"\n'


@pytest.fixture
def load(tmp_path):
    def load(contents, name="my.toml"):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return load_chip(str(tmp_path / name))

    return load


def test_a_stored_file_of_format_1_opens():
    with npusim.Device(STORED) as device:
        ones = np.ones(200_000, np.float32)
        assert (add(ones, ones) == 2).all()
    check_names(device.chip)
    assert (device.report.launches[0].chip, device.report.launches[0].blocks) == ("format_1", 4)
    assert device.chip.timing.vector["simple"].wide == 1.5
    assert device.chip.timing.vector["gather"] == load_chip("910b").timing.vector["gather"]


def test_what_a_file_leaves_out_is_its_bases(load):
    base = load_chip("Ascend950PR_9579")
    chip = load('format = 1\nbase = "Ascend950PR_9579"\nclock_mhz = 99\n[timing.vector]\nsimple = {fixed = 5}\n')
    assert (chip.name, chip.clock_mhz, chip.vector_cores, chip.calibrated) == ("my", 99, 56, False)
    assert (chip.lacks, chip.extra_types) == (base.lacks, base.extra_types)
    costs = base.timing.vector | {"simple": attrs.evolve(base.timing.vector["simple"], fixed=5)}
    assert chip.timing == attrs.evolve(base.timing, vector=costs)
    assert base.timing.vector["simple"].fixed != 5


def test_lacks_and_has_change_the_bases_list(load):
    chip = load(START + 'lacks = ["Exp"]\nhas = ["Scatter"]')
    assert chip.lacks == (load_chip("910b").lacks | {"Exp"}) - {"Scatter"}
    assert kinds(run(lambda: asc.exp(local(0, 8), local(0, 8), 8), chip=chip)) == ["unsupported"]


def test_the_reserved_part_moves_with_the_end_of_ub(load):
    chip = load(START + f"ub_size = {LARGEST_UB}")
    assert chip.reserved_ub == LARGEST_UB - 8192
    assert not run(lambda: asc.duplicate(local(LARGEST_UB - 32, 8), 1.0, 8), chip=chip).findings
    assert kinds(run(lambda: asc.duplicate(local(LARGEST_UB, 8), 1.0, 8), chip=chip)) == ["out-of-memory"]


@pytest.mark.parametrize("bundled", bundled_chips(), ids=lambda chip: chip.name)
def test_a_copy_of_a_bundled_file_is_valid_and_gives_that_chip(bundled, tmp_path):
    copy = load_chip(str(shutil.copy(ROOT / "npusim" / "chips" / f"{bundled.name}.toml", tmp_path)))
    assert attrs.asdict(copy) | {"file": None} == attrs.asdict(bundled)


def test_a_file_as_a_windows_editor_saves_it(load):
    text = "\ufeff# 我的芯片\n" + START + "vector_cores = 3  # 三个核\n"
    chip = load(text.replace("\n", "\r\n"), "My 芯片.TOML")
    assert (chip.name, chip.vector_cores) == ("My 芯片", 3)


def test_an_edited_file_is_read_again(load):
    assert [load(START + f"vector_cores = {cores}").vector_cores for cores in (2, 3)] == [2, 3]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "missing `format`"),
        ("format = 2\nnew_key = 1", "upgrade npusim"),
        ('format = "1"\nbase = "910b"', "`format` must be a whole number"),
        ("format = 1\nvector_cores = 2", "missing `arch`, `clock_mhz`"),
        (STORED.read_text().replace("flag = 8", ""), "missing `timing.flag`;"),
        ("format = 1\nbase = 950", "`base` must be a text in quotes, not 950"),
        ('format = 1\nbase = "my.toml"', "there is no chip 'my.toml'"),
        (START + "vector_core = 2", "unknown key `vector_core`; did you mean `vector_cores`?"),
        (START + "[timing]\nFlag = 2", "unknown key `timing.Flag`; did you mean `flag`?"),
        (START + "[timing]\nclock_mhz = 2", "`clock_mhz` belongs above the first [table]"),
        (START + "[timing.vector]\nsimpel = {}", "did you mean `simple`?"),
        (START + "timing = 5", "`timing` must be a table"),
        *[
            (START + f"vector_cores = {value}", "`vector_cores` must be a whole number from 1 to 1024")
            for value in ("0", "-4", "2.5", "true", '"8"', "[8]", "1_000_000")
        ],
        *[
            (START + f"timing.hbm_gb_per_s = {value}", "`timing.hbm_gb_per_s` must be a number from")
            for value in ("0", "nan", "inf", "1e30")
        ],
        (START + "ub_size = 16777216", f"`ub_size` must be a whole number from 1024 to {LARGEST_UB}"),
        (START + "ub_size = 100001", "`ub_size` must be a multiple of 32"),
        (START + "reserved_ub = 262144", "at most 196608"),
        (START + "cache_line = 96", "power of two"),
        (START + "saturates = 1", "true or false"),
        (START + 'lacks = "Exp"', "a list of names"),
        (START + "extra_types.Add = [8]", "`extra_types.Add` must be a list of names"),
        (START + 'lacks = ["Exp"]\nhas = ["Exp"]', "under both"),
        (START + "arch = 0\nclock_mhz = 0", "2 problems"),
        (START + "vector_cores = ", "not valid TOML"),
        (START + "arch = 1\narch = 2\n", "line 4"),
        (START.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(load, contents, message):
    with pytest.raises(InputError, match=rf"my\.toml: (?s:.*){re.escape(message)}"):
        load(contents)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('lacks = ["datacopypad"]', "did you mean `DataCopyPad`?"),
        ('has = ["counter mod"]', "did you mean `counter mode`?"),
        ('extra_types.add = ["int8"]', "did you mean `Add`?"),
        ('extra_types."*" = ["int8"]', "unknown instruction `*`"),
        ('missing_types.Add = ["half"]', "`half` is not a type"),
        ('missing_types.Cast = ["int8->float16:NONE"]', "is not a type"),
    ],
)
def test_a_misspelt_name_is_refused(load, line, message):
    with pytest.raises(InputError, match=re.escape(message)):
        check_names(load(START + line))


def test_a_path_that_is_no_file(tmp_path):
    (tmp_path / "folder.toml").mkdir()
    for name in "absent.toml", "folder.toml":
        outcome = command("run", "add", "--chip", tmp_path / name)
        assert outcome.status == 2
        assert f"{name}: cannot read it" in outcome.err


def test_the_docs_name_every_key():
    page = (ROOT / "docs" / "chips.md").read_text(encoding="utf-8")
    timing = FILE.required["timing"]
    keys = [*FILE.required, *FILE.optional, *timing.required, *timing.optional["vector"].optional]
    assert [key for key in keys if not re.search(rf"`\[?{key}\]?`", page)] == []
