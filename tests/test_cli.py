"""The command line: in this process where that will do, and as real processes where not."""

import csv
import io
import json
import os
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
import xarray
from matplotlib.figure import Figure

import pgjax as pg
from pgjax.cli import choices, invoke, runtime, summary
from pgjax.cli.folder import Folder

SMALL = "sweep --states 4 --actions 3 --discount 0.9 --mdps 4 --steps 30"
NAMES = """idstatefrom,idaction,idstateto,probability,reward
[bold]a[/bold],=1+1,007,1,1
007,[/oops],007,1,2
"""


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Work in an empty folder, and leave this process's JAX settings as they are."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runtime, "configure", lambda float32, platform=None: None)


@pytest.fixture
def pgjax(capsys):
    def call(line, status=0):
        code, (out, err) = invoke(line.split()), capsys.readouterr()
        assert code == status, err
        if status != 2:
            return out
        assert err.startswith("pgjax: error: ") and err.count("\n") == 1
        assert "PGJAX_TRACEBACK" not in err
        return err

    return call


@pytest.fixture
def spawn(tmp_path):
    """Start real processes, with a home of their own, and end them with the test."""
    home, started = str(tmp_path / "home"), []
    env = os.environ | {"XDG_CACHE_HOME": home, "HOME": home, "JAX_COMPILATION_CACHE_DIR": ""}
    env = {name: x for name, x in env.items() if not name.lower().endswith("_proxy")}
    env.pop("TF_CPP_MIN_LOG_LEVEL", None)

    def start(line, *flags):
        command = [sys.executable, *flags, "-m", "pgjax", *line.split()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, env=env, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def library_sweep():
    mdps = pg.mdps.ensemble(pg.mdps.uniform, 4, states=4, actions=3, discount=0.9)
    grid = {"step_size": [0.1, 1.0, 10.0], "temperature": [0.0]}
    return pg.sweep(mdps, pg.NaturalPG, 30, grid=grid)["gap"]


def test_sweep_writes_the_data_a_summary_and_a_plot(pgjax, tmp_path):
    printed, expected = pgjax(f"{SMALL} --out demo"), library_sweep()
    data = xarray.open_zarr("demo/results.zarr", chunks=None)
    xarray.testing.assert_allclose(data["gap"], expected, rtol=1e-12, atol=0)
    assert data.attrs["pgjax_format"] == 2
    rows = list(csv.DictReader(io.StringIO((tmp_path / "demo/summary.csv").read_text())))
    last = expected.values[:, :, 0, 0, -1]
    for column, statistic in {"median gap": np.median, "least": np.min, "most": np.max}.items():
        np.testing.assert_allclose([float(row[column]) for row in rows], statistic(last, axis=0))
    assert "12 runs of 30 steps" in printed and f"{np.median(last[:, 2]):.4g}" in printed
    assert (tmp_path / "demo/convergence.png").read_bytes().startswith(b"\x89PNG")
    assert pgjax(f"{SMALL} --out demo") == printed


@pytest.mark.parametrize(
    ("line", "state", "column", "value"),
    [
        ("FrozenLake-v1 --discount 1", 0, "value", 14 / 17),
        ("forest --horizon 3 --discount 0.9", 2, "value", 9.9373),
        ("forest --average", 1, "gain", 3.24),
        ("forest --discount 0 --temperature 4 --regulariser tsallis:2", 2, "probability", 0.625),
    ],
)
def test_solve_offers_every_objective(pgjax, line, state, column, value):
    rows = json.loads(pgjax(f"solve {line} --format json"))["states"]
    np.testing.assert_allclose(rows[state][column], value, rtol=1e-12)


@pytest.mark.slow
def test_sweep_offers_every_objective(pgjax):
    shape = "--states 4 --actions 2 --mdps 2 --steps 5 --step-size 1 --horizon 3"
    pgjax(f"sweep {shape} --temperature 0.5 --regulariser relative-entropy:0.2:0.8 --out a")
    mdp = pg.mdps.ensemble(pg.mdps.uniform, 2, states=4, actions=2, discount=0)[1]
    method = pg.NaturalPG(1.0, 0.5, regulariser=pg.regularisers.RelativeEntropy([0.2, 0.8]))
    gaps = xarray.open_zarr("a/results.zarr", chunks=None)["gap"][1].squeeze()
    np.testing.assert_allclose(gaps, pg.run(mdp.with_horizon(3, 1), method, 5).history["gap"])
    assert "--temperature" in pgjax("solve forest --regulariser tsallis:2", 2)
    assert "no --discount" in pgjax("solve forest --average --discount 0.5", 2)


def test_earlier_results_are_replaced_only_on_request(pgjax):
    def seeds(folder):
        return xarray.open_zarr(f"{folder}/results.zarr", chunks=None).attrs["mdps"]

    pgjax(SMALL)
    pgjax(f"{SMALL} --mdp-seed 1")
    assert "seed=0" in seeds("pgjax-sweep") and "seed=1" in seeds("pgjax-sweep-2")
    assert "--overwrite" in pgjax(f"{SMALL} --mdp-seed 2 --out pgjax-sweep", 2)
    pgjax(f"{SMALL} --step-size -1 --out pgjax-sweep --overwrite", 2)
    assert "seed=0" in seeds("pgjax-sweep")
    pgjax(f"{SMALL} --mdp-seed 2 --out pgjax-sweep --overwrite")
    assert "seed=2" in seeds("pgjax-sweep")


@pytest.mark.parametrize(
    "name", ["summary.csv", "convergence.png", "results.zarr/x", ".pgjax.json"]
)
def test_other_files_are_never_touched(pgjax, tmp_path, name):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text("mine")
    assert name.split("/")[0] in pgjax(f"{SMALL} --out . --overwrite", 2)
    assert [(p, p.read_text()) for p in tmp_path.rglob("*") if p.is_file()] == [(file, "mine")]


def test_an_edited_output_is_the_users(tmp_path):
    for content in (b"first", b"second"):
        file = Folder(tmp_path, "", ["a"]).write("a", content)
    file.write_text("edited")
    with pytest.raises(ValueError, match="not as pgjax wrote it"):
        Folder(tmp_path, "", ["a"])
    with pytest.raises(ValueError, match="not a folder"):
        Folder(file / "below", "", [])


@pytest.mark.slow
def test_methods_share_a_sweep_on_a_gymnasium_task(pgjax):
    methods = "--method npg,policy-iteration --step-size 50 --steps 20 --points 6"
    printed = pgjax(f"sweep FrozenLake-v1 {methods} --record gap,value --store s.zarr")
    data = xarray.open_zarr("s.zarr", chunks=None)
    np.testing.assert_allclose(data["gap"] + data["value"], 0.5420259320, rtol=1e-9)
    assert data["algorithm"].values.tolist() == ["npg", "policy-iteration"]
    assert data.sizes["step"] == 6 and "0 from step" in printed


def test_the_summary_of_a_huge_sweep_reads_few_curves_but_counts_every_run(monkeypatch):
    monkeypatch.setattr(summary, "_CURVE_ENTRIES", 20)
    gaps, status = np.outer([1, 2, 3, 9, np.nan], 0.5 ** np.arange(10)), [0, 0, 0, 1, 2]
    variables = {"gap": (("mdp", "step"), gaps), "status": ("mdp", status)}
    data = xarray.Dataset(variables, {"step": np.arange(10)}).expand_dims("seed", 1)
    [row] = summary.rows(data, curves := summary.sample(data, "gap"), "gap")
    assert list(row.values()) == [2.5 / 512, 1 / 512, 9 / 512, "linear, 0.5^k", 2]
    assert "the first 2 runs" in summary.figure(data, curves, "gap", False).axes[0].get_title()


def test_every_method_and_rule_can_be_chosen():
    built = {
        type(choices.only_method(*choices.methods(name, spread=False))) for name in choices.METHODS
    }
    public = [getattr(pg, name) for name in pg.__all__ if name[0].isupper()]
    assert built == {x for x in public if issubclass(x, pg.Method)} - {pg.Method}
    _, grid = choices.methods("softmax-pg", True, step_size="2,geometric:1:1.5,adaptive:3")
    two, geometric, adaptive = grid["step_size"].values()
    assert (two, geometric.initial, geometric.ratio, adaptive.c) == (2, 1, 1.5, 3)
    assert all(
        issubclass(getattr(pg.step_sizes, x), pg.step_sizes.Rule) for x in choices.RULES.values()
    )


@pytest.mark.parametrize("name", choices.GENERATORS)
def test_every_generator_can_be_chosen(name):
    [mdp] = choices.models(name, choices.Criterion(0.5, None, False), states=4)
    assert (mdp.states, mdp.discount) == (4, 0.5)


def test_solve_gives_published_values(pgjax):
    solved = json.loads(pgjax("solve forest --discount 0.9 --format json"))
    assert (solved["format"], solved["discount"]) == (1, 0.9)
    assert [row["value"] for row in solved["states"]] == pytest.approx([26.244, 29.484, 33.484])
    pg.save(pg.mdps.forest(), "forest.npz")
    assert pgjax("solve forest.npz").split()[-3:] == ["2", "33.484", "0"]
    assert pgjax("solve forest.npz --discount 0").split()[-3:] == ["2", "4", "0"]
    soft = pgjax("solve forest --discount 0 --temperature 1 --format csv").splitlines()[-1]
    total = np.exp(4) + np.exp(2)
    assert list(map(float, soft.split(","))) == pytest.approx(
        [2, np.log(total), 0, np.exp(4) / total]
    )


def test_names_stay_text(pgjax, tmp_path):
    (tmp_path / "names.csv").write_text(NAMES)
    solve = "solve names.csv --discount 0.5 --format {}".format
    rows = {row["state"]: row for row in json.loads(pgjax(solve("json")))["states"]}
    assert rows["[bold]a[/bold]"] == {"state": "[bold]a[/bold]", "value": 3, "action": "=1+1"}
    assert rows["007"]["value"] == 4
    assert {"[bold]a[/bold]", "[/oops]", "007"} <= set(pgjax(solve("table")).split())
    assert {'"007",4.0,"[/oops]"', '"[bold]a[/bold]",3.0,"\'=1+1"'} <= set(
        pgjax(solve("csv")).split()
    )


@pytest.mark.slow
def test_check_exits_with_1_on_a_violation(pgjax, monkeypatch):
    line = "check --states 4 --actions 3 --discount 0.5 --steps 30 --format json"
    verdicts = {row["claim"]: row["verdict"] for row in json.loads(pgjax(line))["claims"]}
    assert verdicts["theorem-5.1"] == "holds" and "not applicable" in verdicts.values()

    class Idle(pg.NaturalPG):
        def step(self, state, at):
            return state

    monkeypatch.setitem(choices.METHODS, "npg", (Idle, choices.METHODS["npg"][1]))
    many = pgjax(f"{line} --mdps 2 --step-size 10,100 --steps 999 --claims theorem-5.1", 1)
    assert json.loads(many)["claims"][0]["violated"] == 4


def test_reproduce_writes_the_figures_asked_for(pgjax, monkeypatch, tmp_path):
    monkeypatch.setattr(pg.figures, "BY_NAME", dict.fromkeys(pg.figures.BY_NAME, Figure))
    pgjax("reproduce")
    assert len(list(tmp_path.glob("pgjax-figures/*.png"))) == 5
    pgjax("reproduce example-5.1 --format pdf --out .")
    assert (tmp_path / "example-5.1.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("fly", "No such command"),
        ("sweep --stepz 1", "No such option"),
        ("sweep --steps -1", "--steps"),
        ("solve", "Missing argument"),
        ("solve absent.csv", "no such file"),
        ("solve Absent-v0", "Absent"),
        ("solve CartPole-v1", "transition"),
        ("solve forest --discount 1", "no state is terminal"),
        ("solve forest --actions 3", "--actions does not apply to forest"),
        ("solve forest --format xml", "table, csv, json"),
        ("solve uniform --states 1000000", "GB"),
        ("sweep forest --method ppo", "choose from npg"),
        ("sweep forest --method q-npg --regulariser tsallis:2", "does not apply"),
        ("sweep forest --method npg --regulariser renyi --temperature 1", "tsallis:Q"),
        ("sweep forest --method adam --step-size -1", "at least 0"),
        ("sweep forest --step-size fast", "'fast' is not a number or a rule"),
        ("sweep forest --step-size geometric:1", "geometric:INITIAL:RATIO"),
        ("sweep forest --step-size 1,1", "distinct"),
        ("sweep forest --step-size nan", "step_size"),
        ("sweep forest --record regret", "unknown metric"),
        ("sweep forest --record policy", "gap,policy"),
        ("sweep forest --init best", "uniform, random"),
        ("sweep --processes 2", "go together"),
        ("sweep --coordinator 127.0.0.1 --processes 2 --process-id 0", "HOST:PORT"),
        ("sweep --coordinator 127.0.0.1:1 --processes 2 --process-id 2", "--process-id"),
        ("check forest --claims theorem-99", "theorem-99"),
        ("reproduce figure-9", "figure-1"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(pgjax, tmp_path, line, complaint):
    assert complaint in pgjax(line, 2)
    assert not list(tmp_path.iterdir())


def test_cluster_detection_is_only_on_request():
    assert runtime.cluster_options(False, None, None, None, None) is None
    assert runtime.cluster_options(True, None, None, None, None) == {
        "coordinator_bind_address": None
    }
    given = runtime.cluster_options(True, "127.0.0.1:99", 2, 1, None)
    assert given["cluster_detection_method"] == "deactivate"
    assert given["coordinator_bind_address"] == "127.0.0.1:99"


def test_help_does_not_import_jax(spawn):
    out, imports = spawn("sweep --help", "-X", "importtime").communicate(timeout=60)
    modules = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "Usage" in out and "typer" in modules
    assert not {"jax", "numpy", "matplotlib"} & modules


@pytest.mark.slow
def test_precision_and_a_silent_compile_cache(spawn, tmp_path):
    def value(flags=""):
        line = f"solve forest --discount 0.9 --format json {flags}"
        out, err = spawn(line).communicate(timeout=120)
        assert err == ""
        return json.loads(out)["states"][0]["value"]

    assert 1e-9 < abs(value("--float32") - 26.244) < 1e-4
    assert value() == pytest.approx(26.244, rel=1e-14)
    cached = set(tmp_path.glob("home/**/pgjax/*"))
    assert value() == pytest.approx(26.244, rel=1e-14)
    assert cached and cached == set(tmp_path.glob("home/**/pgjax/*"))


def test_an_interrupt_ends_even_one_long_run(spawn, tmp_path):
    process = spawn("sweep forest --step-size 1 --steps 2000000000 --points 2 --out long")
    while process.poll() is None and not (tmp_path / "long/results.zarr").exists():
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=20) == ("", "")
    assert process.returncode == -signal.SIGINT


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="each process would need a device")
@pytest.mark.slow
def test_two_processes_share_a_sweep(spawn):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    job = f"{SMALL} --store s.zarr --coordinator {address} --bind {address} --processes 2"
    processes = [spawn(f"{job} --process-id {rank}") for rank in (0, 1)]
    first, second = (process.communicate(timeout=180) for process in processes)
    assert [process.returncode for process in processes] == [0, 0], (first, second)
    assert "12 runs" in first[0] and second == ("", "")
    stored = xarray.open_zarr("s.zarr", chunks=None)["gap"]
    xarray.testing.assert_allclose(stored, library_sweep(), rtol=1e-10, atol=0)
