"""The vendor's printed examples of arithmetic, conversions, comparisons and reductions."""

import json

import numpy as np
import pytest
from vector_support import numpy_type, run_clean

from npusim import asc
from support import SHARED, local, needs_shared

pytestmark = needs_shared
MOVEMENT = "gather", "gather_mask", "brcb", "sort32", "data_copy_pad"
ENUMS = {"round_mode": asc.RoundMode, "cmp_mode": asc.CMPMODE, "sel_mode": asc.SelMode, "order": asc.ReduceOrder}
ROOM = 8320


def cases():
    path = SHARED / "spec" / "worked-values.json"
    for entry in json.loads(path.read_text(encoding="utf-8")) if path.exists() else []:
        if entry["api"] in MOVEMENT:
            continue
        call, expected = entry["call"], entry["expected"]
        if key := next((key for key in ENUMS if isinstance(call.get(key), list)), None):
            for mode in call[key]:
                yield pytest.param(
                    entry, call | {key: mode}, {"dst": expected["dst"][mode]}, id=f"{entry['id']} {mode}"
                )
            continue
        saturated = {key: value for key, value in expected.items() if key == "dst_if_saturating"}
        usual = {key: value for key, value in expected.items() if key not in saturated}
        yield from (
            pytest.param(entry, call, part, id=f"{entry['id']} {min(part)}") for part in (usual, saturated) if part
        )


def as_array(values, dtype):
    if isinstance(values, dict):
        values = [values["fill"]] * values["count"]
    return np.array([float(value or 0) for value in values]).astype(dtype)


def keywords_of(api, call):
    keywords = {key: ENUMS[key][value] if key in ENUMS else value for key, value in call.items()}
    if params := call.get("repeat_params"):
        keywords["repeat_params"] = (asc.UnaryRepeatParams if len(params) == 4 else asc.BinaryRepeatParams)(**params)
    if "reduce" in api and "repeat_times" in call:
        keywords["repeat" if api.startswith("block") else "repeat_time"] = keywords.pop("repeat_times")
    return keywords


@pytest.mark.parametrize(("entry", "call", "expected"), list(cases()))
def test_worked_value(entry, call, expected):
    api, types = entry["api"], entry["dtype"] if isinstance(entry["dtype"], dict) else {"data": entry["dtype"]}
    arrays = {}
    for name, values in ({"dst": []} | entry["inputs"]).items():
        dtype = numpy_type(types.get(name.rstrip("01")) or types["data"])
        arrays[name], given = np.zeros(ROOM, dtype), as_array(values, dtype)
        arrays[name][: len(given)] = given

    def body(*tensors):
        operands = dict(zip(arrays, tensors, strict=True))
        asc.set_saturation_flag(asc.SaturationMode.FLOAT, "dst_if_saturating" in expected)
        if api.startswith("reduce"):
            operands["shared_tmp_buffer"] = local(1 << 17, 256, operands["src"].dtype)
        register = operands.pop("dst") if "cmp_mask_bytes" in expected else None
        getattr(asc, api)(**operands, **keywords_of(api, call))
        if register is not None:
            asc.get_cmp_mask(register)

    run_clean(body, *arrays.values())
    dst = arrays["dst"]
    views = {"value": dst[::2], "index": dst.view(f"u{dst.itemsize}")[1::2], "cmp_mask_bytes": dst.view(np.uint8)}
    for key, values in expected.items():
        got = views.get(key, dst)
        wanted = as_array(values if isinstance(values, list) else [values], got.dtype).astype(np.float64)
        got = got[: len(wanted)].astype(np.float64)
        np.testing.assert_allclose(got, wanted, rtol=entry.get("rtol", 0), atol=entry.get("atol", 0))
