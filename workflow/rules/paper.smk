# The paper's models and studies. lib/plan/ plans these jobs, starting from paper.py.


rule train:
    """Train one grid configuration, or a study's variant of the selected one.

    The checkpoint is not an output, so Snakemake never deletes it.
    """
    input:
        unpack(get_training_inputs),
    output:
        weights="<job>/weights.safetensors",
        losses="<job>/losses.csv",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("train"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        gpu=get_gpu_count,
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/train.py"


rule connectivity:
    """Compute the log-odds of every switch. The file is large, so it is temporary."""
    input:
        unpack(get_inputs),
    output:
        connectivity=temp("<job>/connectivity.h5"),
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("connectivity", name_pattern="(?!chosen-)[^/]+"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        gpu=get_gpu_count,
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/connectivity.py"


# A selected model's connectivity is kept, because many ablations share it.
use rule connectivity as chosen_connectivity with:
    output:
        connectivity="<job>/connectivity.h5",
    pathvars:
        **get_job_paths("connectivity", name_pattern="chosen-[^/]+"),


rule globalize:
    """Compute contours from connectivity. Its priority keeps temporary files from accumulating."""
    input:
        unpack(get_inputs),
    output:
        contours="<job>/contours.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("globalize"),
    priority: 1
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        gpu=get_gpu_count,
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/globalize.py"


rule calibrate:
    """Fit the scale that maps a model's contours to [0, 1], without annotations."""
    input:
        unpack(get_inputs),
    output:
        calibration="<job>/calibration.json",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("calibrate"),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=2000,
    params:
        job=get_job_params,
    script:
        "../scripts/calibrate.py"


rule score:
    """Count each image's matched pixels at each threshold."""
    input:
        unpack(get_inputs),
    output:
        counts="<job>/counts.npz",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("score"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/score.py"


rule select:
    """Save the grid configuration with the best ODS on the train split as a complete detector."""
    input:
        unpack(get_inputs),
    output:
        weights="<job>/weights.safetensors",
        calibration="<job>/calibration.json",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("select"),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=2000,
    params:
        job=get_job_params,
    script:
        "../scripts/select.py"


rule assemble_multiscale:
    """Calibrate the multi-scale detector of a selected model, and save it."""
    input:
        unpack(get_inputs),
    output:
        weights="<job>/weights.safetensors",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("assemble_multiscale"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/assemble_multiscale.py"


rule contours:
    """Run a complete detector: a pretrained or multi-scale one, or any on a custom benchmark."""
    input:
        unpack(get_inputs),
    output:
        contours="<job>/contours.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("contours"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        gpu=get_gpu_count,
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/contours.py"


rule baseline:
    """Score a classical detector, or gPb's published maps, under both protocols."""
    input:
        unpack(get_inputs),
    output:
        counts="<job>/counts.npz",
        proximity_counts="<job>/proximity.npz",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("baseline"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/baseline.py"


rule collect:
    """Collect the small files from which the paper's tables and figures are drawn."""
    input:
        unpack(get_inputs),
    output:
        source=directory("<job>/source"),
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("collect"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/collect.py"


rule collect_sweep:
    """Collect the scores of a sweep."""
    input:
        unpack(get_inputs),
    output:
        source=directory("<job>/source"),
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("collect_sweep"),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=2000,
    params:
        job=get_job_params,
    script:
        "../scripts/collect_sweep.py"
