"""Judge each claim by its finished study."""

import pyarrow as pa

from gslfast.pipeline.parquet import read_parquet, write_parquet
from gslfast.pipeline.plan import Plan
from gslfast.studies import verdicts
from gslfast.studies.registry import load_module


def run(plan: Plan, claims_file: str, checks_file: str) -> None:
    claims, checks = [], []
    for study in (each for each in plan.studies.values() if each.is_claim):
        frame = read_parquet(f"{plan.output}/studies/{study.name}.parquet").to_pandas()
        rows = [
            {"claim": study.name, **verdicts.judged(check)}
            for check in load_module(study.source).check(frame)
        ]
        checks += rows
        claims.append({"claim": study.name, **verdicts.verdict(rows)})
    schema = pa.schema({"claim": "string", **verdicts.SCHEMA})
    write_parquet(pa.Table.from_pylist(checks, schema), checks_file, plan.seed)
    write_parquet(pa.Table.from_pylist(claims, schema), claims_file, plan.seed)
