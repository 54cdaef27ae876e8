# The training images and the benchmark. lib/plan/data.py and paper.py plan these jobs.


rule download:
    """Download an official archive, and show the progress on the terminal."""
    output:
        archive="<job>/archive",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("download"),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=2000,
    params:
        job=get_job_params,
    script:
        "../scripts/download.py"


rule unpack:
    """Extract BSDS500's images and annotations. COCO's zip file is read without extraction."""
    input:
        unpack(get_inputs),
    output:
        images=[directory(f"<job>/images/{split}") for split in BSDS500_SPLIT_SIZES],
        ground_truth=[directory(f"<job>/groundTruth/{split}") for split in BSDS500_SPLIT_SIZES],
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("unpack"),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=2000,
    params:
        job=get_job_params,
    script:
        "../scripts/unpack.py"


rule scenes:
    """Generate the synthetic benchmark that replaces BSDS500 in the demo."""
    output:
        images=[directory(f"<job>/images/{split}") for split in BSDS500_SPLIT_SIZES],
        ground_truth=[directory(f"<job>/groundTruth/{split}") for split in BSDS500_SPLIT_SIZES],
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("scenes"),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=2000,
    params:
        job=get_job_params,
    script:
        "../scripts/scenes.py"


rule crops:
    """Write random crops of the training images to an HDF5 file."""
    input:
        unpack(get_inputs),
    output:
        crops="<job>/crops.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("crops"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/crops.py"


rule missing_data:
    """Fail when a job needs data of which only the hash in exports/ is available."""
    output:
        JOBS_DIRECTORY / "absent/{key}",
    log:
        LOGS_DIRECTORY / "missing_data/{key}.log",
    retries: 0
    localrule: True
    run:
        raise WorkflowError(
            "This run needs the data from which the files in exports/ were computed. Set "
            "PREDSEG_DATA to it, or delete exports/<preset>/data to use the official archives."
        )
