# Border ownership. lib/plan/ownership.py plans these jobs.


rule ownership_scenes:
    """Write one split of a scene data set with its ground truth."""
    input:
        unpack(get_inputs),
    output:
        crops="<job>/crops.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("ownership_scenes"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/ownership_scenes.py"


rule ownership_train:
    """Train TcNet on a scene data set, and select its threshold on val."""
    input:
        unpack(get_inputs),
    output:
        weights="<job>/weights.safetensors",
        losses="<job>/losses.csv",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("ownership_train"),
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
        "../scripts/ownership_train.py"


rule ownership_score:
    """Score TcNet on its test scenes and on the motorcycle, and save examples."""
    input:
        unpack(get_inputs),
    output:
        scores="<job>/scores.json",
        examples=directory("<job>/examples"),
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("ownership_score"),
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
        "../scripts/ownership_score.py"


rule ownership_describe:
    """Write the samples of `best`: backbone features of labelled images and synthetic scenes."""
    input:
        unpack(get_inputs),
    output:
        samples="<job>/crops.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("ownership_describe"),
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
        "../scripts/ownership_describe.py"


rule ownership_best:
    """Train TcNet's heads on the backbone, and select the threshold on val."""
    input:
        unpack(get_inputs),
    output:
        weights="<job>/weights.safetensors",
        losses="<job>/losses.csv",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("ownership_best"),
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
        "../scripts/ownership_best.py"


rule ownership_teach:
    """Write the default model's samples: pseudo-labels of `best`, labels and synthetic scenes."""
    input:
        unpack(get_inputs),
    output:
        samples="<job>/crops.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("ownership_teach"),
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
        "../scripts/ownership_teach.py"


rule ownership_default:
    """Train the default model, and select its threshold on val."""
    input:
        unpack(get_inputs),
    output:
        weights="<job>/weights.safetensors",
        losses="<job>/losses.csv",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("ownership_default"),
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
        "../scripts/ownership_default.py"


rule ownership_test:
    """Score a model on the figure-ground test split, the motorcycle and synthetic scenes."""
    input:
        unpack(get_inputs),
    output:
        scores="<job>/scores.json",
        examples=directory("<job>/examples"),
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("ownership_test"),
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
        "../scripts/ownership_test.py"


rule ownership_baselines:
    """Score the heuristic baselines on the figure-ground test split."""
    input:
        unpack(get_inputs),
    output:
        scores="<job>/scores.json",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("ownership_baselines"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/ownership_baselines.py"


rule collect_ownership:
    """Collect the weights, scores and examples from which the ownership report is drawn."""
    input:
        unpack(get_inputs),
    output:
        source=directory("<job>/source"),
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("collect_ownership"),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=2000,
    params:
        job=get_job_params,
    script:
        "../scripts/collect_ownership.py"
