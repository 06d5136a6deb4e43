import json

from support import ROOT, command


def test_a_graph_run_reports_its_memory_plan(tmp_path):
    outcome = command("graph", ROOT / "tools" / "demos" / "graph.json", "--json", tmp_path / "run.json")
    assert outcome.status == 0
    assert len(json.loads((tmp_path / "run.json").read_text(encoding="utf-8"))["plans"]) == 1
