# Run and draw each study, judge the claims, and write the report.

STUDY_NAMES = [study.name for study in CONFIG.studies]
STUDY_TABLE = f"{OUTPUT}/studies/{{name}}.parquet"
STUDY_PNG, STUDY_PDF = (f"{OUTPUT}/figures/studies/{{name}}.{suffix}" for suffix in ("png", "pdf"))
STUDY_FIGURES = targets("study", "draw", files=expand([STUDY_TABLE, STUDY_PNG, STUDY_PDF], name=STUDY_NAMES))
CLAIM_FILES = [f"{OUTPUT}/claims.parquet", f"{OUTPUT}/checks.parquet"]
STUDY_TARGETS = targets("claims", "report", files=[*STUDY_FIGURES, *CLAIM_FILES, f"{OUTPUT}/report.html"])


rule study:
    input:
        order=order_file("study"),
    output:
        STUDY_TABLE,
    log:
        f"{OUTPUT}/logs/study/{{name}}.log",
    conda:
        "../envs/gslfast.yaml"
    threads: threads_for("study")
    resources:
        mem_mb=memory_for("study"),
        runtime=runtime_for("study"),
    params:
        python=PYTHON,
    shell:
        STEP


rule draw:
    input:
        STUDY_TABLE,
        order=order_file("draw"),
    output:
        STUDY_PNG,
        STUDY_PDF,
    log:
        f"{OUTPUT}/logs/draw/{{name}}.log",
    localrule: True
    conda:
        "../envs/gslfast.yaml"
    params:
        python=PYTHON,
    shell:
        STEP


rule judge:
    input:
        expand(STUDY_TABLE, name=[study.name for study in CONFIG.studies if study.is_claim]),
        order=order_file("claims"),
    output:
        CLAIM_FILES,
    log:
        f"{OUTPUT}/logs/claims.log",
    localrule: True
    conda:
        "../envs/gslfast.yaml"
    params:
        python=PYTHON,
    shell:
        STEP


rule write_report:
    input:
        CLAIM_FILES,
        expand(STUDY_PNG, name=STUDY_NAMES),
        [figure.png for figure in FIGURES],
        order=order_file("report"),
    output:
        f"{OUTPUT}/report.html",
    log:
        f"{OUTPUT}/logs/report.log",
    localrule: True
    conda:
        "../envs/gslfast.yaml"
    params:
        python=PYTHON,
    shell:
        STEP


rule claims:
    input:
        targets("study", "claims", files=CLAIM_FILES),
