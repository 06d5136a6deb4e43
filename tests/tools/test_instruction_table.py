from npusim.isa.instruction import INSTRUCTIONS
from npusim.tools import instruction_table
from support import ROOT


def test_the_page_lists_every_instruction_with_its_differences(tmp_path):
    instruction_table.main([str(tmp_path / "new folder" / "page.md")])
    page = (tmp_path / "new folder" / "page.md").read_text(encoding="utf-8")
    assert [name for name in INSTRUCTIONS if f"| `{name}`" not in page] == []
    assert "| Div | `div` | V | f16 f32 | same | same | + i16 u16 i32 u32 i64 u64 | approximate |" in page
    assert "| CompareScalar | `compare_scalar`, `compares` | V | f16 f32 i32:EQ | no | - i32:EQ |" in page
    assert "| f32→f16 | NONE five ODD | NONE ODD |" in page
    others = page.split("## Other names")[1]
    assert ("`TQue`" in others, "`set_flag`" in others, "`add`" in others, "`np`" in others) == (
        True,
        True,
        False,
        False,
    )


def test_the_page_in_the_manual_is_current():
    assert (ROOT / "docs" / "instructions.md").read_text(encoding="utf-8") == instruction_table.render()
