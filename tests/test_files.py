"""CSV and .npz files: as people save them, damaged, and through a round trip."""

import csv
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import pgjax as pg
from pgjax.io import archive, sheet
from pgjax.model.sparse import Sparse

HEADER = "idstatefrom,idaction,idstateto,probability,reward\n"
CLEAN = HEADER + "0,0,0,0.25,8\n0,0,1,0.5,0\n0,0,1,0.25,0\n0,1,2,1,-1.5\n1,0,0,1,3\n"
LINES = CLEAN.splitlines()
SHOP = HEADER + "shop,stay,shop,1,1\nshop,leave,home,0.75,0\n"
SHOP += "shop,leave,lost,0.25,0\nhome,stay,home,1,2\n"
DATA = Path(__file__).parent / "data"


def with_column(name, cells):
    return "".join(f"{line},{cell}\n" for line, cell in zip(LINES, [name, *cells], strict=True))


@pytest.fixture(params=[0, 2**30], ids=["as a large file", "as a small file"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "_LARGE", request.param)

    def read(text, discount=0.5):
        (path := tmp_path / "model.csv").write_bytes(text.encode() if text[:0] == "" else text)
        return pg.load(path, discount)

    return read


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in LINES),
    "reordered": "\n".join(",".join(line.split(",")[::-1]) for line in LINES),
    "upper case": CLEAN.upper().replace("IDSTATE", "ID State_"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": "Machine; the reward, by hand\n\n" + CLEAN,
    "trailing separators": HEADER + ",\n".join(LINES[1:]) + ",\n",
    "row numbers": "".join(f"{i or ''},{line}\n" for i, line in enumerate(LINES)),
    "notes": with_column("Note", ["stay", "", '"go, on"', "1", ""]),
    "one outcome": with_column("idoutcome", "00000"),
    "impossible action": CLEAN + "1,1,1,0,-inf\n",
    "marked ending": with_column("Done", ["False", "", "no", "TRUE", "0"]),
    "labels as floats": CLEAN.replace("\n1,", "\n1.0,"),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_variants_give_the_clean_model(read, text):
    mdp = read(text)
    assert mdp.rewards.tolist() == [[2, -1.5], [3, -np.inf], [0, 0]]
    assert mdp.transitions[:, 0].tolist() == [[0.25, 0.75, 0], [1, 0, 0], [0, 0, 1]]
    assert mdp.transitions[::2, 1].tolist() == [[0, 0, 1]] * 2
    assert mdp.names == (None, None)
    assert mdp.terminal.tolist() == [False, False, True]


@pytest.mark.parametrize(
    "header",
    [
        "state,action,next_state,probability,reward",
        "State,Action,Next State,Prob.,Reward",
        "s,a,s',p,r",
        "from,action,to,p,reward",
        "state,action,state\u2032,transition probability,reward",
    ],
)
def test_usual_headers(read, header):
    mdp = read(f"{header}\na,go,b,1,1\nb,go,a,1,4\n")
    assert mdp.names == (("a", "b"), ("go",))
    np.testing.assert_allclose(pg.solve(mdp).v, [4, 6])


@pytest.mark.parametrize(
    "text",
    [
        SHOP,
        SHOP.replace("lost", "'shops"),
        SHOP.replace("home", "room 9").replace("lost", "room 10"),
        "s,a,s',p,r,terminal\nshop,a,home,1,0,0\nhome,a,homes,1,0,1\n",
    ],
)
def test_a_terminal_state_that_is_meant(read, text):
    assert read(text).terminal.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [(1, 2, (1, 2)), (0, 10**12, (0, 10**12)), (10**30, 3, None), ("007", "7", ("007", "7"))],
)
def test_labels_add_no_state(read, first, second, names):
    mdp = read(f"{HEADER}{first},1,{second},1,4\n{second},1,{first},1,4\n")
    assert mdp.names == (names or (second, first), (1,))
    assert mdp.transitions.tolist() == [[[0, 1]], [[1, 0]]]


def test_results_show_names(read):
    table = pg.solve(read(HEADER + "NA,go,end,1,3\nNA,wait,NA,1,1\n")).table()
    assert table.loc["NA"].tolist() == [3, "go", 1]
    assert table.loc["end", "value"] == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (HEADER, "no rows"),
        (CLEAN.replace("reward", "cost"), "line 1: .*negate cost"),
        (CLEAN.replace("reward", "gain"), "line 1: the header lacks reward"),
        (with_column("Reward", "00000"), "reward twice"),
        (CLEAN[:-5], "line 6: probability is missing"),
        ("\n".join(LINES[:3]), "line 2: state 0, action 0: probabilities sum to 0.75"),
        ("Title\n" + CLEAN.replace("\n1,0,0,1,3", "\n\n1,0,0,1,x"), "line 8: reward 'x' is not"),
        (CLEAN.replace("-1.5", "nan"), "line 5: reward 'nan'"),
        (CLEAN.replace("-1.5", "inf"), "line 5: reward 'inf' is infinite"),
        (CLEAN.replace("0.5,", "-0.5,"), "line 3: probability '-0.5' is not in"),
        (CLEAN.replace("0,1,2", "0,1,2x"), "line 5: idstateto '2x' is not a whole number"),
        (CLEAN.replace("-1.5", "-1,5"), "line 5: there are more cells"),
        (CLEAN.replace("-1.5", "1,5,5"), "line 5, saw 7; put a cell .* in quotes"),
        (CLEAN.replace("-1.5", '"-1.5'), "close every quote"),
        (CLEAN.replace("-1.5", '"1,500"'), "line 5: reward '1,500' is ambiguous"),
        (HEADER.replace(",", ";") + "0;0;0;1;10.000\n", "line 2: reward '10.000' is ambiguous"),
        (HEADER + "low,a,Low,1,0\n", "letter case"),
        (HEADER + "\xe9,a,e\u0301,1,0\n", "Unicode form"),
        (with_column("idoutcome", "01234"), "line 3: idoutcome '1' may belong"),
        (with_column("weight", "11121"), "line 5: weight '2' may belong"),
        (with_column("case", "aaaaa") + "1,0,0,1,3,b\n", "sum to 2, not 1; does the column case"),
        (with_column("initial", "10100"), "line 3: initial .* must equal"),
        (CLEAN.replace("\n1,0,0,1,3", "\n\n\n1,0,0,0.5,3"), "line 8: state 1, action 0"),
        (CLEAN + "1,1,1,0,0\n", "line 7: .*sum to 0, .* reward -inf"),
        (SHOP.replace("stay,shop", "stay,shop."), "line 2: idstateto 'shop.' may misspell 'shop'"),
        (SHOP.replace("stay,shop", "stay,shpo"), "line 2: idstateto 'shpo' may misspell 'shop'"),
        (SHOP.replace("shop,stay", "sop,stay"), "line 2: idstatefrom 'sop' may misspell 'shop'"),
        (SHOP.replace("leave,home", "laeve,home"), "'laeve'.* sum to 0.75.*'leave'"),
        (SHOP.replace("shop,leave,home", "shp,leave,home"), "'shp'.* sum to 0.75.*'shop'"),
        (SHOP.replace("home,stay", "home,Stay"), "letter case"),
        (with_column("done", "00011"), "line 2: idstatefrom '0' is terminal, yet moves"),
        (with_column("done", "0000x"), "line 6: terminal 'x' must be 1 or 0"),
        (with_column("done", "00010") + "1,1,3,1,0,0\n", "line 7: idstateto '3' has no rows"),
        (with_column("pgjax_format", "33333"), "newer pgjax"),
        ("from,state,action,to,p,r\n0,0,0,0,1,1\n", "idstatefrom twice"),
        ("discount: 0.9\nvalues: reward\nT: a : 0 : 0 1.0\n", r"no header; .*\.npz .* CSV"),
        ("2 2 2\n0 0 1 1\n1 0 0 1\n", r"no header; .*\.npz .* CSV"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_errors_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=r"model\.csv: .*" + message):
        read(text)


def test_discount(read):
    with pytest.raises(ValueError, match="no discount"):
        read(CLEAN, None)
    text = with_column("discount", [0.75] * 5)
    assert (read(text, None).discount, read(text, 0.0).discount) == (0.75, 0)


NAMES = ["007", "7", "NA", "=1+1", "'", "", " a", "TRUE", 'a,"b"\nc', "é", "É", "-1", "@x", "1e5"]


def model(states, terminal=None):
    random = np.random.default_rng(states)
    rewards = random.normal(size=(states, 4)) * 10.0 ** random.integers(-20, 20, (states, 4))
    rewards[0, 0] = rewards[:, 3] = -np.inf
    table = random.integers(states, size=(states, 4, 2)), random.dirichlet([1, 1], (states, 4))
    initial = random.dirichlet(np.ones(states))
    return pg.MDP.from_successors(*table, rewards, 0.9999, initial, terminal=terminal)


@pytest.mark.parametrize("suffix", ["csv", "NPZ"])
@pytest.mark.parametrize("states", [len(NAMES), 100])
@pytest.mark.parametrize("terminal", [None, [0, 5], [3]])
def test_round_trip(tmp_path, suffix, states, terminal):
    mdp = model(states, terminal)
    assert isinstance(mdp.dynamics, Sparse) == (states == 100)
    if states == len(NAMES):
        mdp = mdp.with_names(NAMES, ["2", "1", "0", "+3"])
    pg.save(mdp, path := tmp_path / f"model.{suffix}")
    loaded, available = pg.load(path), np.asarray(mdp.available)
    assert (loaded.names, loaded.discount) == (mdp.names, 0.9999)
    assert np.flatnonzero(loaded.terminal).tolist() == (terminal or [])
    np.testing.assert_array_equal(loaded.rewards, mdp.rewards)
    np.testing.assert_allclose(loaded.initial, mdp.initial, rtol=1e-15)
    np.testing.assert_allclose(loaded.transitions[available], mdp.transitions[available], 1e-15)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_float32_keeps_the_discount(tmp_path, suffix, float32):
    pg.save(mdp := model(5), path := tmp_path / f"model.{suffix}")
    assert pg.load(path).discount_rounding == mdp.discount_rounding != 0


def test_a_spreadsheet_sees_names_as_text(tmp_path):
    pg.save(model(len(NAMES)).with_names(NAMES), path := tmp_path / "model.csv")
    with path.open(encoding="utf-8", newline="") as file:
        cells = {row["idstatefrom"] for row in csv.DictReader(file)}
    assert cells == {name if name[:1] in ("N", "a") else "'" + name for name in NAMES}


@pytest.mark.parametrize("names", [[3, 1, 2], ["a ", "a", "b"]])
def test_a_failed_save_keeps_the_old_file(tmp_path, names):
    (path := tmp_path / "model.csv").write_text("old")
    with pytest.raises(ValueError, match=r"would lose .*\.npz"):
        pg.save(pg.mdps.forest().with_names(names), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_files_of_version_1(suffix):
    """Both were written by `save`, in which a state that absorbs was an ordinary one."""
    mdp = pg.load(DATA / f"named-v1.{suffix}")
    assert mdp.names == (("stateA", "stateB", "007"), ("go", "stay"))
    assert (mdp.discount, mdp.initial.tolist(), mdp.terminal_marks) == (0.95, [0.75, 0, 0.25], None)
    assert mdp.rewards.tolist() == [[-np.inf, 1.5], [-2, -np.inf], [0, 0]]
    rows = np.asarray(mdp.transitions)[np.asarray(mdp.available)]
    assert rows.tolist() == [[0, 0.25, 0.75], [0, 1, 0], [0, 0, 1], [0, 0, 1]]
    loaded, forest = pg.load(DATA / f"forest-v1.{suffix}"), pg.mdps.forest(101)
    assert isinstance(loaded.dynamics, Sparse)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-15), loaded, forest)


def test_an_archive_that_claims_a_huge_shape(tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 4, 10**6)}
    with zipfile.ZipFile(path := tmp_path / "m.npz", "w") as z, z.open("rewards.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match=r"32,000\.0 GB"):
        pg.load(path)


def test_bad_archives(tmp_path):
    pg.save(pg.mdps.forest(), path := tmp_path / "model.npz")
    whole, arrays = path.read_bytes(), dict(np.load(path))
    for changed, message in (
        (arrays | {"pgjax_format": archive.VERSION + 1}, "format version 3"),
        (arrays | {"rewards": np.array([None])}, "allow_pickle"),
        (arrays | {"transitions": 2 * arrays["transitions"]}, "sum to 2"),
        ({"pgjax_format": 1}, "'states' is missing"),
        (arrays | {"names": np.bytes_("[]")}, "damaged"),
        ({"P": 1}, "not written by pgjax"),
    ):
        np.savez(path, **changed)
        with pytest.raises(ValueError, match=message):
            pg.load(path)
    path.write_bytes(whole[:-30])
    with pytest.raises(ValueError, match="cut short"):
        pg.load(path)
    with pytest.raises(ValueError, match=r"\.npz or \.csv"):
        pg.save(pg.mdps.forest(), tmp_path / "model.txt")
