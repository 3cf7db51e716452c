import json
import re
import subprocess
import sys

import jsonschema
import pytest

from gslfast.common.errors import InputError
from gslfast.common.options import Options
from gslfast.pipeline.config import checked_config, schema_text
from gslfast.pipeline.config.reading import layered, place_of, read_argument, read_yaml
from gslfast.pipeline.project import DEFAULT_CONFIG

SHAPE = "family: dirichlet, rows: 4, columns: 3"
THOUSAND = list(range(1, 1001))


@pytest.fixture
def parse(project):
    def parsed(text):
        project.configure(text)
        return checked_config(read_yaml(project.folder / "config.yaml"))

    return parsed


def test_the_default_config_is_a_real_experiment():
    config = checked_config(read_yaml(DEFAULT_CONFIG))
    assert sum(point.replicates for point in config.points) >= 100_000
    assert len({point.source["family"] for point in config.points if point.is_sampled}) == 6
    assert len({point.name for point in config.points if not point.is_sampled}) == 4
    assert {point.solver for point in config.points if point.experiment == "race"} == {"gsl", "adam"}
    assert {point.size[0] for point in config.points if point.experiment == "sizes"} > {8, 256}


def test_planning_the_default_run_needs_neither_numba_nor_matplotlib(project):
    code = """if True:
        import sys
        from gslfast.pipeline import run
        plain = run.read_yaml(run.DEFAULT_CONFIG)
        run.Planner(run.checked_config(plain), plain, 2)
        print("numba" in sys.modules, "matplotlib" in sys.modules)
    """
    printed = subprocess.check_output([sys.executable, "-c", code], env=project.environment, text=True)
    assert printed.split() == ["False", "False"]


def test_yaml_is_read_as_people_type_it(parse):
    config = parse(f"""
        output: 2024
        sweeps:
          007: &shared {{{SHAPE}, samples: 1e5, smoothing: 1e-3, replicates: 1_000}}
          no: {{<<: *shared, rows: 010, samples: "2.5E3"}}
    """)
    first, second = config.points
    assert (first.experiment, second.experiment, config.output) == ("007", "no", "2024")
    assert (first.source["samples"], first.options, first.replicates) == (100_000, {"smoothing": 0.001}, 1000)
    assert (second.source["rows"], second.source["samples"]) == (10, 2500)


def test_spelling_order_and_defaults_do_not_change_a_point(parse):
    one = parse(f"sweeps: {{a: {{{SHAPE}, concentration: [1, 0.5], k: [1, 2]}}}}")
    two = parse(
        f"sweeps: {{b: {{k: [2.0, 1, 2], concentration: [.5, 1.0], smoothing: 0, threads: 2, {SHAPE}}}}}"
    )
    assert [point.key for point in one.points] == [point.key for point in two.points]
    assert len({point.key for point in one.points}) == 4


def test_naming_any_experiment_drops_all_the_default_ones():
    defaults = {"seed": 1, "sweeps": {"a": {}}, "studies": ["all"]}
    assert layered(defaults, [{"tables": {"t": {}}}]) == {"seed": 1, "tables": {"t": {}}}
    assert layered(defaults, [{"seed": 2}]) == defaults | {"seed": 2}


def test_each_of_several_families_takes_its_own_keys(parse):
    config = parse("sweeps: {a: {family: [uniform, planted, diagonal], rank: [1, 2], rows: 4, columns: 4}}")
    keys = [point.source["keys"] for point in config.points]
    assert keys == [{"mass": 0.6}, {"rank": 1, "strength": 0.5}, {"rank": 2, "strength": 0.5}, {}]


def test_a_mask_is_one_value_and_a_list_of_masks_is_an_axis(parse):
    entry = "sweeps: {{a: {{family: diagonal, rows: 2, exclude: {}}}}}"
    assert len(parse(entry.format("[[1, 0], [0, 0]]")).points) == 1
    assert len(parse(entry.format("[null, diagonal, [[1, 0], [0, 0]]]")).points) == 3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (f"{SHAPE}, replicate: 5", "sweeps.a.replicate: unknown key; did you mean 'replicates'?"),
        ("famly: dirichlet, rows: 4", "sweeps.a.famly: unknown key; did you mean 'family'?"),
        ("family: dirichet", "sweeps.a.family: unknown family 'dirichet'; did you mean 'dirichlet'"),
        ("family: uniform, columns: 4", "sweeps.a: give shapes, such as 8x6, or rows"),
        ("family: uniform, rows: -4, columns: 3", "sweeps.a.rows: rows must be at least 1"),
        ("family: uniform, rows: 4.5, columns: 3", "sweeps.a.rows: rows must be a whole number"),
        ("family: uniform, rows: 1e6, columns: 1e6", "sweeps.a: rows × columns may be at most"),
        ("family: diagonal, rows: 4, columns: 3", "sweeps.a: diagonal tables are square"),
        ("family: diagonal, rows: 4, mass: 1.5", "sweeps.a.mass: mass must be a number from 0 to 1"),
        (f"{SHAPE}, rank: 2", "sweeps.a.rank: unknown key"),
        (f"{SHAPE}, k: []", "sweeps.a.k: the list is empty"),
        (f"{SHAPE}, k: [1, -1]", "sweeps.a.k: k must be at least 0"),
        (f"{SHAPE}, k: yes", "sweeps.a.k: k must be a whole number"),
        (f"{SHAPE}, k: {{a: 1}}", "sweeps.a.k: k must be a whole number"),
        (f"{SHAPE}, concentration: .nan", "sweeps.a.concentration: concentration must be a number"),
        (f"{SHAPE}, smoothing: 2", "sweeps.a.smoothing: smoothing must be"),
        (f"{SHAPE}, certify: full", "sweeps.a.certify: certify must be one of"),
        (f"{SHAPE}, exclude: diagonal", "need square tables, not 4×3"),
        (f"{SHAPE}, exclude: [[1, 0]]", "sweeps.a: exclude is 1×2, but the tables are 4×3"),
        (f"{SHAPE}, exclude: [[1, 0], [2]]", "sweeps.a.exclude: must be diagonal or a mask"),
        (f"{SHAPE}, replicates: [5, 6]", "sweeps.a.replicates: takes one value"),
        (f"{SHAPE}, replicates: 1e12", "sweeps.a.replicates: replicates must be at most"),
        (f"family: uniform, rows: {THOUSAND}, columns: {THOUSAND}, k: {THOUSAND}", "1,000,000 points"),
        ("family: uniform, rows: 500, columns: 500, replicates: 1e9", "sweeps.a: too large"),
        (f"{SHAPE}, shapes: 4x3", "give shapes, or rows and columns, not both"),
        ("family: uniform, shapes: 4by3", "sweeps.a.shapes: must be rows x columns"),
        (f"{SHAPE}, k: {{from: 3, to: 1}}", "sweeps.a.k: a range must count upwards"),
        (f"{SHAPE}, ridge: {{from: 0, to: 1, steps: 3, log: true}}", "must be positive"),
        (f"{SHAPE}, concentration: {{from: 0.5, to: 2}}", "a range needs `steps`"),
        (f"{SHAPE}, ridge: -1", "sweeps.a.ridge: ridge must be"),
        (f"{SHAPE}, ridge: auto", "needs `samples`"),
        (f"{SHAPE}, solver: adan", "sweeps.a.solver: unknown solver 'adan'; did you mean 'adam'"),
        (f"{SHAPE}, epochs: 5", "sweeps.a.epochs: unknown key"),
        ("family: diagonal, rows: 3, solver: adam, equal_scores: true", "adam cannot fit with `equal_scores"),
        (f"{SHAPE}, samples: 1e15", "sweeps.a.samples: samples must be at most 1,000,000,000,000"),
        (f"{SHAPE}, sample_dispersion: 1", "needs `samples`"),
        (f"{SHAPE}, samples: 9, sample_dispersion: -1", "sweeps.a.sample_dispersion: must be greater"),
        (
            f"{SHAPE}, solver: [{{adam: {{epoch: 5}}}}]",
            "sweeps.a.solver.adam.epoch: unknown key; did you mean",
        ),
        (f"{SHAPE}, solver: [{{gsl: {{starts: 0}}}}]", "sweeps.a.solver.gsl.starts: starts must be at least"),
        (f"{SHAPE}, solver: [{{adam: {{epochs: 0}}}}]", "epochs must be at least 1"),
        (f"{SHAPE}, solver: adam, likelihood: negative_binomial", "adam cannot fit with `likelihood"),
        (f"{SHAPE}, row_covariates: {{path: no.csv}}", "sweeps.a.row_covariates: there is no file 'no.csv'"),
        (f"{SHAPE}, row_covariates: {{path: config.yaml, colums: a}}", "did you mean 'columns'"),
        (f"{SHAPE}, rows: 5", "'rows' stands twice"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_sweep_is_refused_with_its_path(parse, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(f"sweeps: {{a: {{{keys}}}}}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sweep: {}", "sweep: unknown key; did you mean 'sweeps'?"),
        ("sweeps: {}", "names no sweep, table or study"),
        ("sweeps: [a]", "sweeps: must hold keys and values"),
        ("sweeps: {a: 3}", "sweeps.a: must hold keys and values"),
        ('sweeps: {"a\\nb": {}}', "a name must be printable"),
        ("seed: -1", "seed: seed must be at least 0"),
        ("studies: [lemma_9]", "studies.lemma_9: unknown study"),
        ("tables: {t: {k: 1}}", "tables.t.path: a value is needed"),
        ("tables: {t: {path: config.yml}}", "did you mean './config.yaml'"),
        ("tables: {t: {path: '*.csv'}}", "tables.t.path: no file matches"),
        ("tables: {t: {example: cath}}", "did you mean 'caith'"),
        ("tables: {t: {example: caith, layout: tall}}", "tables.t.layout: layout must be"),
        ("tables: {t: {example: caith, exclude: diag}}", "tables.t.exclude: must be diagonal"),
        ("tables: {t: {example: caith, bootstrap: 1}}", "tables.t.bootstrap: bootstrap must be"),
        ("tables: {t: {example: caith, offset: no.csv}}", "tables.t.offset: there is no file 'no.csv'"),
        ("{keep: [table], tables: {t: {example: caith}}}", "keep: unknown kind of file 'table'"),
        ("{figures: {a: {x: k, y: kll}}, tables: {t: {example: caith}}}", "figures.a.y: unknown measure"),
        ("{figures: {ranks: {x: k, y: kl}}, tables: {t: {example: caith}}}", "another figure has that name"),
        ("{output: 'a$(b)', tables: {t: {example: caith}}}", "output: a folder's path may not have '$'"),
        ("{output: config.yaml, tables: {t: {example: caith}}}", "output: config.yaml is a file"),
        ("{batch_seconds: 0, tables: {t: {example: caith}}}", "batch_seconds: must be greater than 0"),
    ],
)
def test_other_mistakes_are_refused(parse, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(text)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def weights(rng, shape):\n    return 1 / 0", "own.py, line 2: ZeroDivisionError"),
        ("def weights(rng, shape):\n    return rng.random(shape[1:])", "gave weights of shape"),
        ("def weights(rng, shape, kl=1): ...", "may not have a key called kl"),
        ("def weights(rng, shape, width): ...", "sweeps.a.width: a value is needed"),
        ("def draw(): ...", "has no function weights"),
    ],
)
def test_a_mistake_in_the_users_family_is_met_before_any_job(parse, tmp_path, source, message):
    (tmp_path / "own.py").write_text(source)
    with pytest.raises(InputError, match=message):
        parse(f"sweeps: {{a: {{family: {tmp_path}/own.py, rows: 4, columns: 3}}}}")


def test_data_in_a_folder_that_the_run_overwrites_is_refused(parse, project):
    project.write("store/t.csv", "")
    with pytest.raises(InputError, match="which a run overwrites"):
        parse("{output: ., tables: {t: {path: store/t.csv}}}")


def test_ranges_and_shapes_are_the_lists_that_they_stand_for(parse):
    ranges = (
        "concentration: {from: 0.1, to: 10, steps: 3, log: true}, k: {from: 1, to: 3}, shapes: [4x3, 5x3]"
    )
    lists = "concentration: [0.1, 1, 10], k: [1, 2, 3], rows: [4, 5], columns: 3"
    one, two = (parse(f"sweeps: {{a: {{family: dirichlet, {keys}}}}}").points for keys in (ranges, lists))
    assert len(one) == 18 and one == two


def test_an_output_keeps_the_name_that_was_typed(parse):
    assert parse("{output: 2024_02, tables: {t: {example: caith}}}").output == "2024_02"
    assert read_argument("output=007") == {"output": "007"}


def test_a_change_to_a_default_sweep_keeps_the_others():
    defaults = read_yaml(DEFAULT_CONFIG)
    merged = layered(defaults, [read_argument("sweeps={families: {replicates: 10}}")])
    assert merged["sweeps"] == defaults["sweeps"] | {
        "families": defaults["sweeps"]["families"] | {"replicates": 10}
    }


def test_aliases_that_expand_hugely_are_refused(parse):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(12)]
    with pytest.raises(InputError, match="more than 2,000,000 values"):
        parse("\n".join(["a0: &a0 1", *levels]))


def test_a_message_gets_its_line(project):
    project.configure("seed: 1\nsweeps:\n  a:\n    k: -1\n")
    assert place_of(["sweeps", "a", "k"], [project.folder / "config.yaml"]) == " (config.yaml, line 4)"


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        ("metrics: [own.py]", "def top(fits):\n    return fits.phee", "own.py, line 2: AttributeError"),
        (
            "metrics: [own.py]",
            "def top(fits):\n    return fits.phi",
            "own.py, line 1: .* one number for each",
        ),
        ("metrics: [own.py]", "def kl(fits): ...", "own.py, line 1: another column is called kl"),
        ("metrics: [own.py]", "\ndef top(:", "own.py, line 2: SyntaxError"),
        ("figures: {a: own.py}", "def draw(fits, figure):\n    fits['kll']", "own.py, line 2: KeyError"),
        ("figures: {a: own.py}", "def draw(fits, figure): ...", "left its figure empty"),
        ("figures: {a: own.py}", "def draw(_, figure): figure.suptitle('$^$')", "own.py: ValueError"),
    ],
)
def test_a_broken_metric_or_figure_is_met_before_any_job(parse, project, key, source, message):
    project.write("own.py", source)
    with pytest.raises(InputError, match=message):
        parse(f"{key}\nsweeps: {{a: {{{SHAPE}}}}}")


def test_a_figure_may_look_for_fits_that_did_not_converge(parse, project):
    project.write("own.py", "def draw(d, f): f.suptitle(d.query('status == \"stopped\"').table.iloc[0])")
    assert "a" in parse(f"figures: {{a: own.py}}\nsweeps: {{a: {{{SHAPE}, replicates: 5}}}}").figures


def test_a_script_may_ask_for_the_summary_and_the_traces(parse, project):
    source = "def draw(fits, figure, traces, summary): figure.add_subplot().plot(summary.{}, traces.kl[:1])"
    project.write("own.py", source.format("kl_mean"))
    assert parse(f"figures: {{a: own.py}}\nsweeps: {{a: {{{SHAPE}}}}}").all_figures["a"].kind == "script"
    project.write("other.py", source.format("kl_means"))
    with pytest.raises(InputError, match=r"other\.py, line 1: AttributeError"):
        parse(f"figures: {{a: other.py}}\nsweeps: {{a: {{{SHAPE}}}}}")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("where: {kk: 1}", "figures.a.where.kk: unknown key"),
        ("where: {k: 3}", "figures.a.where.k: no grid point has 3"),
        ("reference: df/(2M)", "figures.a.reference: unknown name 'M'"),
        ("reference: 'open(1)'", "figures.a.reference: must be a number or a formula"),
        ("statistic: mode", "figures.a.statistic: must be 'median' or 'mean'"),
        ("yscale: log, ylim: [0, 1]", "ylim must be positive on a log scale"),
    ],
)
def test_a_bad_figure_is_refused(parse, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(f"figures: {{a: {{x: k, y: kl, {keys}}}}}\nsweeps: {{a: {{{SHAPE}}}}}")


def test_each_solver_has_its_own_grid(parse, project):
    project.write("own.py", "def solve(p, k, rng, total, rate=1.0, steps=5): ...")
    solvers = "[{gsl: {starts: [1, 8]}}, {adam: {learning_rate: [0.01, 0.1]}}, {own.py: {rate: 2}}]"
    points = parse(f"sweeps: {{a: {{{SHAPE}, solver: {solvers}, steps: 7, learning_rate: 5}}}}").points
    found = [
        (each.solver, each.options.get("starts"), each.solver_keys.get("learning_rate")) for each in points
    ]
    assert found == [
        ("adam", None, 0.01),
        ("adam", None, 0.1),
        ("own.py", None, None),
        ("gsl", 1, None),
        ("gsl", 8, None),
    ]
    assert points[2].solver_keys == {"rate": 2.0, "steps": 7}


@pytest.mark.parametrize(
    ("keys", "models"),
    [
        ("cell_covariates: [uniform, diagonal]", [["uniform", "diagonal"]]),
        ("cell_covariates: [[uniform], [uniform, diagonal]]", [["uniform", "diagonal"], ["uniform"]]),
        ("row_covariates: [[a.csv], [a.csv, b.csv]]", [["a.csv", "b.csv"], ["a.csv"]]),
        ("row_covariates: [null, a.csv]", [None, "a.csv"]),
        ("row_covariates: [a.csv, {path: b.csv}]", [["a.csv", {"path": "b.csv"}]]),
        ("row_covariates: [[1, 2], [3, 4]]", [[[1, 2], [3, 4]]]),
        ("offset: [a.csv, b.csv]", ["a.csv", "b.csv"]),
    ],
)
def test_a_list_of_names_is_one_model_and_a_list_of_lists_an_axis(parse, project, keys, models):
    project.write("a.csv", "a")
    project.write("b.csv", "b")
    points = parse(f"sweeps: {{a: {{{SHAPE}, {keys}}}}}").points
    assert [point.options.get(keys.partition(":")[0]) for point in points] == models
    for point in points:
        assert set(point.option_files) == set(re.findall(r"\w\.csv", str(point.options)))


def test_any_solver_takes_the_options_that_leave_the_model_alone(parse):
    config = parse(
        f"sweeps: {{a: {{{SHAPE}, solver: correspondence, margins: all, effective_n: 5, ridge: 1}}}}"
    )
    assert len(config.points) == 1


def test_sweeps_default_to_the_papers_problem_and_tables_to_the_options_of_fit(parse):
    config = parse(f"""
        sweeps: {{a: {{{SHAPE}, ridge: [null, 0], dispersion: 0}}}}
        tables: {{t: {{example: caith, ridge: [null, 0]}}}}
    """)
    assert [(point.all_options["ridge"], point.all_options["dispersion"]) for point in config.points] == [
        (0, 0),
        (Options().ridge, None),
        (0, None),
    ]
    assert config.points[0].options == {}


def test_the_published_schema_is_that_of_the_model():
    text = DEFAULT_CONFIG.with_name("config.schema.json").read_text("utf-8")
    assert text == schema_text(), "run `python -m gslfast.pipeline.config > config.schema.json`"
    is_valid = jsonschema.Draft202012Validator(json.loads(text)).is_valid
    assert is_valid(read_yaml(DEFAULT_CONFIG))
    own = {"family": "own.py", "width": 2, "ridge": [0, "auto", {"from": 1, "to": 3}]}
    assert is_valid({"sweeps": {"a": own}, "figures": {"a": "a.py"}, "metrics": "m.py", "studies": "claims"})
    assert is_valid(
        {"tables": {"t": {"path": "t.csv", "skip_rows": "a", "row_covariates": {"path": "s.csv"}}}}
    )
    for wrong in ({"width": 2}, {"ridge": "much"}, {"k": 1.5}, {"certify": ["full"]}, {"shapes": "4by3"}):
        assert not is_valid({"sweeps": {"a": {"family": "uniform"} | wrong}})
    assert not is_valid({"studies": [{"lemma_3": {"replicates": 0}}]})
    assert not is_valid({"figures": {"a": {"x": "k", "colr": "k"}}})
