"""`sunward mapping`, as a user types it."""

import pytest

from support import ROOT, refusal, sunward_json, sunward_text

EXAMPLES = ROOT / "examples" / "mappings"
GEMM = (EXAMPLES / "gemm.toml").read_text()


def saved(folder, text):
    file = folder / "ma tuile é.TOML"
    file.write_bytes(text.encode())
    return file


@pytest.mark.parametrize("text", [GEMM, "\ufeff" + GEMM.replace("\n", "\r\n")])
def test_the_manuals_example(tmp_path, text):
    cost = sunward_json("mapping", "cost", saved(tmp_path, text))
    assert (cost["traffic_bytes"], cost["buffer_bytes"], cost["fits"]) == (147_456, 2048, True)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("k = 8", "z = 8", 11, "z"),
        ("k = 8", "k = 65", 11, "65"),
        (', "k"]', "]", 12, "k"),
        ("B[k,n]", "B[k,j]", 4, "j"),
        ("buffer_bytes", "bufer_bytes", 8, "bufer_bytes"),
    ],
)
def test_a_mistake_gets_its_line(tmp_path, old, new, line, cause):
    message = refusal("mapping", "cost", saved(tmp_path, GEMM.replace(old, new)))
    assert cause in message.partition(f"line {line}")[2]


def test_the_searchs_winner_can_be_pasted(tmp_path):
    found = sunward_text("mapping", "search", EXAMPLES / "gemm.toml")
    winner = "[mapping]" + found.partition("[mapping]")[2].partition("\n\n")[0]
    cost = sunward_json("mapping", "cost", saved(tmp_path, GEMM.partition("[mapping]")[0] + winner))
    assert cost["fits"]
    assert 3 * 64 * 64 * 4 <= cost["traffic_bytes"] < 147_456


def test_a_tensor_that_is_not_kept_moves_for_every_point(tmp_path):
    cost = sunward_json("mapping", "cost", saved(tmp_path, GEMM + 'keep = ["A", "C"]\n'))
    assert (cost["traffic_bytes"], cost["buffer_bytes"]) == (65_536 + 16_384 + 4 * 64**3, 1536)


def test_a_chain_keeps_its_intermediate_out_of_main_memory(tmp_path):
    chain = """[workload]
einsum = ["H[m,f] += X[m,k] * U[k,f]", "Y[m,n] += H[m,f] * V[f,n]"]
sizes = { m = 64, f = 128, k = 32, n = 32 }
[architecture]
buffer_bytes = 65536
[mapping]
tiles = { m = 16 }
order = ["m"]
"""
    cost = sunward_json("mapping", "cost", saved(tmp_path, chain))
    assert cost["traffic_bytes"] == 4 * 2 * (64 * 32 + 32 * 128)


def test_a_comparison_ranks_by_traffic():
    ranked = sunward_json("mapping", "compare", EXAMPLES / "orders.toml")["mappings"]
    traffic = [mapping["traffic_bytes"] for mapping in ranked]
    assert traffic == sorted(traffic)
    assert traffic[0] < traffic[-1]
