import json
from enum import Enum
from importlib.util import find_spec
from types import ModuleType

import pytest

import npusim
from npusim import asc
from npusim.asc.unmodelled import UNMODELLED
from support import python

ASK_PYASC = """
import asc, enum, json
def members(value):
    return {member.name: member.value for member in value} if isinstance(value, enum.EnumMeta) else None
print(json.dumps({name: members(getattr(asc, name)) for name in dir(asc) if name[0] != "_" and name != "lan_all"
                  and type(getattr(asc, name)) is not type(asc)}))
"""


@pytest.mark.skipif(not find_spec("asc"), reason="needs pyasc")
def test_every_public_name_of_pyasc_exists_with_its_values():
    theirs = json.loads(python("-c", ASK_PYASC).stdout)
    assert len(theirs) > 200
    assert sorted(theirs.keys() - set(asc.__all__)) == []
    enums = {name: members for name, members in theirs.items() if members}
    assert {name: {key: getattr(asc, name)[key].value for key in members} for name, members in enums.items()} == enums


def test_the_namespace_holds_nothing_foreign():
    public = {name: value for name, value in vars(asc).items() if not name.startswith("_") and name != "KnownTypes"}
    homes = {
        name: value.__name__ if isinstance(value, ModuleType) else value.__module__ for name, value in public.items()
    }
    assert [name for name, home in homes.items() if not home.startswith("npusim.")] == []


@pytest.mark.parametrize("name", UNMODELLED)
def test_what_is_not_modelled_fails_on_use(name):
    with pytest.raises(npusim.NotModelledError, match=f"asc.{name} .*not modelled"):
        getattr(asc, name)(1, x=2)


def test_matmul_tiling_fails_on_use():
    with pytest.raises(npusim.NotModelledError, match=r"asc\.lib\.host\.TPosition is for the cube unit"):
        asc.lib.host.TPosition.GM  # noqa: B018


def test_deep_imports_give_the_same_objects():
    code = """
from npusim.asc.alias import serve_as_asc
serve_as_asc()
from asc.language.core.dtype import KnownTypes
from asc.language.core.array import array
from asc.language.core import array as same_array
from asc.language.adv.math import tanh
from asc.language.fwk.tpipe import TQueBind
from asc.lib import host, runtime
from asc import *
import asc.adv, asc.language.core.struct, asc.runtime.config as config, npusim.asc as ours
assert (KnownTypes.half, array, same_array, TQueBind) == (ours.float16, ours.array, ours.array, ours.TQueBind)
assert (asc.adv, tanh, config, host) == (ours.adv, ours.adv.tanh, ours.runtime.config, ours.lib.host)
assert asc.language.core.struct.Field is Field is asc.language.Field
import asc.codegen
"""
    assert python("-c", code).stderr.endswith("npusim serves `asc`, and has no module asc.codegen\n")


def test_the_runtime_describes_the_device():
    config, runtime = asc.runtime.config, asc.lib.runtime
    with npusim.Device() as device:
        config.set_platform("NPU", config.Platform.Ascend910B4, device_id=0)
        assert not runtime.is_model()
        runtime.use_model()
        assert runtime.is_model()
        assert isinstance(runtime.get_soc_version(), Enum)
        assert runtime.get_soc_version().value == runtime.current_platform() == "Ascend910B4"
        question = runtime.DeviceModuleType.RT_MODULE_TYPE_VECTOR_CORE, runtime.DeviceInfoType.INFO_TYPE_CORE_NUM
        assert runtime.device_info(*question) == device.chip.vector_cores == 40
    with pytest.raises(npusim.InputError, match="no device 1"):
        runtime.set_device(1)
