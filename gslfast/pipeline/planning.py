"""Turn a checked config into jobs, each named by a digest of all that it depends on. It writes nothing."""

import json
import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from gslfast import families
from gslfast.common.files import file_hash, names_in
from gslfast.common.sources import fingerprint, package_digest
from gslfast.common.user_code import current_version, user_file
from gslfast.pipeline import columns, cost
from gslfast.pipeline.batches import Batch, Batching
from gslfast.pipeline.config import Config
from gslfast.pipeline.config.experiments import Analysis
from gslfast.pipeline.cost import Cost
from gslfast.pipeline.plan import Job, Plan
from gslfast.pipeline.points import GridPoint, locate
from gslfast.pipeline.stages import DRAWING_RULES, MODULES, STORING_RULES
from gslfast.pipeline.store import Place, Store, is_cut_short
from gslfast.solvers.plugins import DEFAULT_SOLVER, TRACED_BY_LIMITS
from gslfast.studies.registry import PARTS, Study
from gslfast.tables.paths import source_files

_FIGURE_SECONDS = 0.6


class Planner:
    """Works out the `plan`, and the content of each job file as `job_files`, from a config and the store."""

    def __init__(
        self, config: Config, plain: dict[str, Any], cores: int, batch_seconds: float | None = None
    ) -> None:
        """Plan every job of the run: fits, analyses, figures, studies, verdicts and the report."""
        self._config = config
        self._store = store = Store(config.output)
        self._user_code = cache(self._user_code)  # type: ignore[method-assign]
        self._batching = Batching(
            store, cache(self._batch_code), config.keep_old_results, config.batch_seconds or batch_seconds
        )
        has_known_costs = all(point.is_sampled or point.source["is_example"] for point in config.points)
        fit_count = sum(point.replicates for point in config.points)
        self.plan = Plan(plain, config.output, config.keep, fit_count, has_known_costs)
        self.plan.jobs = {rule: {} for rule in MODULES}
        self.job_files: dict[str, dict[str, Any]] = {}
        self.batches: list[Batch] = []

        self._plan_fits(cores)
        for name, analysis in config.analyses.items():
            self._plan_analysis(name, analysis)
        self._plan_figures()
        study_tables = {study.name: self._plan_study(study) for study in config.studies}
        self._plan_verdicts(study_tables)
        self._plan_report(plain)
        self.plan_file = self.plan.file()
        self.job_files[self.plan_file] = self.plan.plain()

    def _plan_fits(self, cores: int) -> None:
        """Plan the batches, and the jobs that gather and summarise their measures."""
        config = self._config
        user_code = [self._user_code(path) for path in config.metrics]
        metrics: dict[str, Any] = {"code": _stage_code("diagnose"), "user_code": user_code}
        metrics["versions"] = {each["path"]: each["version"] for each in user_code}
        self.plan.metrics = fingerprint(metrics)
        batches = self._batching.assign(config.points, metrics, cores)
        self._places: dict[str, list[Place]] = defaultdict(list)
        for batch in batches:
            self._plan_batch(batch, metrics)
            for fits, stored_as in batch.wanted:
                self._places[fits.point.key].append(Place(batch.name, batch.measures, stored_as, *fits[1:]))
        for places in self._places.values():
            places.sort(key=lambda place: place.start)
        self.plan.batches.sort()
        self.plan.stored.sort()
        traces = self._plan_traces(batches, cores)

        spec = self._fits_spec(config.points) | {"metrics": config.metric_names}
        measures = self._measures_of(config.points)
        results = ["fits.parquet", "store/index.parquet"]
        self._add_result("gather", "", spec, results, cost.reading_cost(config.points), measures)

        drawn = [each.settings.get(side) for each in config.all_figures.values() for side in ("x", "y")]
        also = {name for name in drawn if name in columns.RESULTS} - {*columns.COUNTS, "rows", "columns"}
        summarised = dict.fromkeys([*columns.MEASURES, *config.metric_names, *sorted(also)])
        spec |= {"summarised": list(summarised), "traces": traces}
        results = [f"{name}.parquet" for name in ("summary", "timings", "scores", "traces")]
        results += [f"store/{name}.parquet" for name in ("plotted", "histograms", "curves")]
        traced_batches = {name for ranges in traces.values() for name, _, _ in ranges}
        inputs = measures + [self._stored("traces", name) for name in sorted(traced_batches)]
        self._add_result("summarise", "", spec, results, cost.reading_cost(config.points, 5), inputs)

    def _plan_batch(self, batch: Batch, metrics: dict[str, Any]) -> None:
        """Plan a batch's `sample`, `solve` and `diagnose` jobs, as far as today's code and data allow."""
        self.batches.append(batch)
        name, fits, keep = batch.name, batch.fits, self._config.keep
        file = self._stored("batches", name, ".json")
        point = batch.wanted[0][0].point
        if batch.can_be_made:
            self.job_files[file] = batch.spec
            new_fits = sum(min(each.stop, each.point.replicates) - each.start for each, _ in batch.wanted)
            solving = cost.solving_cost(fits, new_fits, keep)
            self._add("sample", name, file, cost.handling_cost(fits, False), users_files=_table_files(batch))
            files = _declared([*point.option_files, point.own_solver])
            self._add("solve", name, file, solving, users_files=files)
            self.plan.stored += [self._stored(kind, name) for kind in keep]
        self.plan.stored.append(self._stored("measures", batch.measures))
        if batch.has_old_measures:
            return

        digest = batch.measures.partition("-")[2]
        if digest == self.plan.metrics:
            self.plan.batches.append(name)
        self.job_files[file] = batch.spec
        self.job_files[self._stored("metrics", digest, ".json")] = metrics
        # If `sample` ran again for a new metric, so would `solve`. So `diagnose` then draws the tables.
        has_tables = keep != ["parameters"] if batch.can_be_made else self._batching.has("tables", name)
        tables = [self._stored("tables", name)] if has_tables else []
        if batch.can_be_made or self._batching.has("parameters", name):
            files = _declared([*point.option_files, *self._config.metrics])
            self._add("diagnose", batch.measures, file, cost.handling_cost(fits, True), tables, files)

    def _plan_traces(self, batches: list[Batch], cores: int) -> dict[str, list[tuple[str, int, int]]]:
        """Plan the `trace_solver` jobs, and map each traced point to its (batch, start, stop) ranges."""
        solvers = defaultdict(set)
        for point in self._config.points:
            solvers[point.experiment].add(point.solver)
        traced = [
            point
            for point in self._config.points
            if len(solvers[point.experiment]) > 1
            and point.solver in TRACED_BY_LIMITS
            and point.options.get("ridge") != "auto"
        ]
        old = {fits.point.key for batch in batches if not batch.is_current for fits, _ in batch.wanted}
        traces = defaultdict(list)
        for batch in self._batching.assign(traced, None, cores, if_stored=old):
            self.batches.append(batch)
            if batch.can_be_made:
                file = self._stored("batches", batch.name, ".json")
                self.job_files[file] = batch.spec
                files = _table_files(batch) + _declared(list(batch.wanted[0][0].point.option_files))
                self._add("trace_solver", batch.name, file, cost.tracing_cost(batch.fits), users_files=files)
            for fits, _ in batch.wanted:
                traces[fits.point.key].append((batch.name, fits.start, fits.stop))
        for batch in batches:
            if batch.can_be_made or self._batching.has("traces", batch.name):
                for fits, _ in batch.wanted:
                    if fits.point.may_yield_steps:
                        traces[fits.point.key].append((batch.name, fits.start, fits.stop))
        return {key: sorted(ranges, key=lambda each: each[1]) for key, ranges in sorted(traces.items())}

    def _plan_analysis(self, name: str, analysis: Analysis) -> None:
        """Plan the job that fills tables/NAME/."""
        spec = self._fits_spec(analysis.points) | {"options": analysis.options, "files": analysis.files}
        spec["folder"] = f"tables/{name}"
        receipt = f"store/analyses/{name}.json"
        refits = analysis.options["bootstrap"] + analysis.options["folds"]
        own_cost = cost.analysis_cost(analysis.points, refits)
        job = self._add_result("analyse", name, spec, [receipt], own_cost, self._measures_of(analysis.points))
        job.users_files = _declared(list(analysis.files))
        # The folder's files are no outputs of the rule, so the loss of one gives the job file a new name.
        content = self.job_files.pop(job.file)
        first_stem = Path(job.file).stem
        stored = [each for each in names_in(self._store.folder / "jobs") if each.startswith(first_stem)]
        stem = Path(stored[0]).stem if stored else first_stem
        if _has_lost_files(self._store.output / receipt, self._store.output / "tables" / name):
            stem = f"{first_stem}-{fingerprint(stem)[:8]}"
        job.file = self._stored("jobs", stem, ".json")
        self.job_files[job.file] = content

    def _plan_figures(self) -> None:
        """Plan a job for each figure, and the one that chooses which summary figures to draw."""
        gather, summarise = self.plan.jobs["gather"][""], self.plan.jobs["summarise"][""]
        candidates = {}
        for name, figure in self._config.all_figures.items():
            results = [f"figures/{name}.png", f"figures/{name}.pdf"]
            spec: dict[str, Any] = {
                "kind": figure.kind,
                "settings": figure.settings,
                "after": _stems(summarise),
            }
            if "file" in figure.settings:
                self.plan.own_figures.append(figure.settings["file"])
                continue
            if figure.kind == "script":
                script = figure.settings["script"]
                spec |= {
                    "user_code": [self._user_code(script, draws=True)],
                    "after": _stems(gather, summarise),
                }
                own_cost = cost.reading_cost(self._config.points, 150)
                job = self._add_result("plot_script", name, spec, results, own_cost)
                job.users_files = _declared([script])
            else:
                job = self._add_result("plot", name, spec, results, Cost(_FIGURE_SECONDS))
            if figure.is_own:
                self.plan.own_figures += job.results
            else:
                candidates[name] = [figure.kind, figure.settings]
        spec = {"figures": candidates, "after": _stems(summarise)}
        job = self._add_result("choose_figures", "", spec, [], Cost())
        self.plan.figure_choice = self._stored("figures", Path(job.file).stem, ".json")

    def _plan_study(self, study: Study) -> str:
        """Plan a study's jobs, and return the name of its stored table."""
        settings = study.settings.model_dump(mode="json")
        tables = _study_tables(study, self._config.points)
        table_keys = [(each.name, each.key) for each in tables]
        asked = fingerprint(study.source, settings, self._config.seed, table_keys)
        spec = {"source": study.source, "settings": settings, "seed": self._config.seed}
        spec |= {"points": [each.plain() for each in tables], **self._study_code(study, "run")}
        code = [
            spec["study_code"],
            spec["user_code"],
            _stage_code("study"),
            _family_code(),
            _library_versions(),
        ]
        name = f"{study.name}-{asked}-{fingerprint(code)}"
        while self._batching.has("studies", name) and is_cut_short(self._store.path("studies", name)):
            name = f"{study.name}-{asked}-{fingerprint(name)}"
        earlier = self._earlier_tables(f"{study.name}-{asked}")
        if self._config.keep_old_results and earlier and name not in earlier:
            name = earlier[-1]
        else:
            file = self._stored("studies", name, ".json")
            self.job_files[file] = spec
            files = _declared([path for each in tables for path in each.data_files] + [study.source])
            self._add("study", name, file, cost.study_cost(study, tables), users_files=files)

        table = self._stored("studies", name)
        results = [f"studies/{study.name}.parquet"]
        self._add_result("copy_study", study.name, {"table": name}, results, Cost(), [table])
        spec = {"source": study.source, "table": name, **self._study_code(study, "draw")}
        results = [f"figures/studies/{study.name}.{suffix}" for suffix in ("png", "pdf")]
        self._add_result("draw", study.name, spec, results, Cost(_FIGURE_SECONDS), [table])
        return name

    def _earlier_tables(self, prefix: str) -> list[str]:
        """List the stored tables of a study with these settings, whatever code made them, oldest first."""
        folder = self._store.folder / "studies"
        paths = [
            folder / name
            for name in names_in(folder)
            if name.startswith(prefix) and name.endswith(".parquet")
        ]
        whole = [path for path in paths if not is_cut_short(path)]
        return [path.stem for path in sorted(whole, key=lambda path: path.stat().st_mtime)]

    def _plan_verdicts(self, tables: dict[str, str]) -> None:
        """Plan the `judge` job, which checks each claim against its study's stored table."""
        claims = [study for study in self._config.studies if study.is_claim]
        self.plan.claims = [study.name for study in claims]
        codes = [self._study_code(study, "check") for study in claims]
        spec = {
            "seed": self._config.seed,
            "claims": [[study.source, tables[study.name]] for study in claims],
            "study_code": [each["study_code"] for each in codes],
            "user_code": [own for each in codes for own in each["user_code"]],
        }
        inputs = [self._stored("studies", tables[study.name]) for study in claims]
        self._add_result("judge", "", spec, ["claims.parquet", "checks.parquet"], Cost(), inputs)

    def _plan_report(self, plain: dict[str, Any]) -> None:
        """Plan the job that writes report.html, listing every figure that it may show."""
        figures = []
        for study in self._config.studies:
            title, caption = study.title_and_caption
            settings = _as_yaml(study.settings.model_dump(mode="json"), default_flow_style=True)
            words = {"title": title, "caption": caption, "study": study.name, "settings": settings}
            figures.append({"kind": study.kind, "name": f"studies/{study.name}", **words})
        for name, figure in self._config.all_figures.items():
            words = {"title": figure.title, "caption": figure.caption, "file": figure.settings.get("file")}
            figures.append({"kind": "own" if figure.is_own else "summary", "name": name, **words})
        shown = ("summarise", "choose_figures", "plot", "plot_script", "draw", "judge")
        spec = {
            "seed": self._config.seed,
            "config": _as_yaml(plain, default_flow_style=None),
            "figures": figures,
            "figure_choice": Path(self.plan.figure_choice).stem,
            "template": file_hash(Path(__file__).parents[1] / "report" / "page.html"),
            "after": _stems(*(job for rule in shown for job in self.plan.jobs[rule].values())),
        }
        self._add_result("write_report", "", spec, ["report.html"], Cost(0.3))

    def _batch_code(self, family: str | None, solver: str | None) -> dict[str, Any]:
        """Hash all the code that a batch depends on, given the paths of the user's family and solver."""
        user_code = [self._user_code(path) for path in (family, solver) if path]
        ours = [_stage_code("sample"), _stage_code("solve"), _family_code(), _library_versions()]
        return {"code": fingerprint(ours, user_code), "user_code": user_code}

    def _study_code(self, study: Study, part: str) -> dict[str, Any]:
        """Hash the code of one part of a study: "run", "check" or "draw"."""
        if study.is_shipped:
            return {"study_code": study.digest(part), "user_code": []}
        return {
            "study_code": None,
            "user_code": [self._user_code(study.source, *PARTS[part], draws=part == "draw")],
        }

    def _user_code(self, path: str, *names: str, draws: bool = False) -> dict[str, Any]:
        """Return the digest and version of a user's file, or of the part that `names` use, for a job file."""
        digest = user_file(path).digest(*names, draws=draws)
        own_version = current_version(fingerprint(path, names, digest), self._store.folder / "uses")
        return {"path": path, "names": names, "draws": draws, "digest": digest, "version": own_version}

    def _fits_spec(self, points: list[GridPoint]) -> dict[str, Any]:
        """Return what a job needs to read these points' fits from the store."""
        places = {point.key: self._places[point.key] for point in points}
        return {"seed": self._config.seed, "points": [point.plain() for point in points], "places": places}

    def _measures_of(self, points: list[GridPoint]) -> list[str]:
        """List the stored files of these grid points' results and metrics, and the folders of saved fits."""
        paths = set()
        for point in points:
            for place in self._places[point.key]:
                paths.add(self._stored("measures", place.measures))
                if not point.is_sampled and place.measures in self.plan.jobs["diagnose"]:
                    paths.add(self._stored("fits", place.measures, ""))
        return sorted(paths)

    def _stored(self, kind: str, name: str, suffix: str = ".parquet") -> str:
        """Return the path of a file in the store, as text."""
        return str(self._store.path(kind, name, suffix))

    def _add(
        self, rule: str, name: str, file: str, own_cost: Cost, inputs: Any = (), users_files: Any = ()
    ) -> Job:
        """Add a job for this rule to the plan, with the path of its log, and return it."""
        log = "/".join(filter(None, (self._config.output, "logs", rule, name)))
        log += ".log" if rule in STORING_RULES else ".gslfast.log"
        job = self.plan.jobs[rule][name] = Job(file, log, own_cost, list(inputs), list(users_files))
        return job

    def _add_result(
        self, rule: str, name: str, spec: dict[str, Any], results: list[str], own_cost: Cost, inputs: Any = ()
    ) -> Job:
        """Add a job whose outputs have fixed names, with a job file named by the digest of `spec`."""
        spec = spec | {"results": results, "code": _stage_code(rule)}
        file = self._stored("jobs", f"{rule}-{fingerprint(spec)}", ".json")
        self.job_files[file] = spec
        job = self._add(rule, name, file, own_cost, inputs)
        job.results = [f"{self._config.output}/{each}" for each in results]
        job.runs_user_code = bool(spec.get("user_code"))
        return job


@cache
def _stage_code(rule: str) -> str:
    """Hash the package code that a rule's stage uses."""
    return package_digest(MODULES[rule], draws=rule in DRAWING_RULES)


@cache
def _family_code() -> str:
    """Hash the code of the shipped families."""
    return package_digest(*(f"gslfast.families.{name}" for name in families.NAMES))


@cache
def _library_versions() -> list[str]:
    """Return the versions of NumPy and Numba, on which the random numbers and the rounding depend."""
    return [version("numpy"), version("numba")]


def _stems(*jobs: Job) -> list[str]:
    """List the names of these jobs' files, which a later job includes in its own digest."""
    return [Path(job.file).stem for job in jobs]


def _table_files(batch: Batch) -> list[str]:
    """List the user's files that a batch's tables come from."""
    points = {each.point.source_key: each.point for each in batch.fits}.values()
    tables = [each.location for each in points if not each.is_sampled and not each.source["is_example"]]
    return _declared([*map(str, tables), *(each.own_family for each in points)])


def _declared(paths: list[Any]) -> list[str]:
    """List the existing files behind these paths, less those whose names Snakemake would misread."""
    files = {os.path.normpath(file) for path in filter(None, paths) for file in source_files(locate(path))}
    return sorted(file for file in files if os.path.isfile(file) and not re.search(r"[{}<>\n]|^\s|\s$", file))


def _has_lost_files(receipt: Path, folder: Path) -> bool:
    """Say whether any file that an analysis wrote, as its receipt lists them, is gone from its folder."""
    try:
        names = json.loads(receipt.read_bytes())["files"]
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
        return False
    return not all((folder / name).exists() for name in names)


def _study_tables(study: Study, points: list[GridPoint]) -> list[GridPoint]:
    """List each of the config's tables with each set of options, for a study that asks for them."""
    if not getattr(study.module, "USES_TABLES", False):
        return []
    tables = [
        replace(each, k=1, solver=DEFAULT_SOLVER, solver_keys={}) for each in points if not each.is_sampled
    ]
    return list({(point.name, point.key): point for point in tables}.values())


def _as_yaml(content: dict[str, Any], **style: Any) -> str:
    """Format a dictionary as YAML text, in its own order, with values that JSON lacks as strings."""
    plain = json.loads(json.dumps(content, default=str))
    return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=100, **style).strip()
