# The detectors `best` and `fast`. lib/plan/extensions.py plans these jobs.


rule rescale:
    """Rescale the training images to the size of the benchmark's images."""
    input:
        unpack(get_inputs),
    output:
        images=directory("<job>/images"),
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("rescale"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/rescale.py"


rule backbone:
    """Download a pretrained backbone, so that later jobs need no internet access."""
    output:
        files=directory("<job>/files"),
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("backbone"),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=2000,
    params:
        job=get_job_params,
    script:
        "../scripts/backbone.py"


rule embed:
    """Compute the principal components and gradients of each image's backbone features."""
    input:
        unpack(get_inputs),
    output:
        embeddings="<job>/embeddings.h5",
        gradients="<job>/gradients.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("embed"),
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
        "../scripts/embed.py"


rule field:
    """Train the switched field of `best` on colour features."""
    input:
        unpack(get_inputs),
    output:
        weights="<job>/weights.safetensors",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("field"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/field.py"


rule combine:
    """Compute the spectral contours of `best`, after and before NMS."""
    input:
        unpack(get_inputs),
    output:
        contours="<job>/contours.h5",
        strength="<job>/strength.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("combine"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/combine.py"


rule decode:
    """Compute the decoder's edge strength, before NMS."""
    input:
        unpack(get_inputs),
    output:
        strength="<job>/strength.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("decode"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/decode.py"


rule fuse:
    """Fuse edge strengths into the contours of `best` or of the teacher of `fast`."""
    input:
        unpack(get_inputs),
    output:
        contours="<job>/contours.h5",
        strength="<job>/strength.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("fuse"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/fuse.py"


rule assemble:
    """Save the parts of `best` as one weight file."""
    input:
        unpack(get_inputs),
    output:
        weights="<job>/weights.safetensors",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("assemble"),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=2000,
    params:
        job=get_job_params,
    script:
        "../scripts/assemble.py"


rule line_art:
    """Generate synthetic line art with its contours, as distillation samples."""
    output:
        samples="<job>/crops.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("line_art"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/line_art.py"


rule embed_drawings:
    """Add the backbone's feature gradients to the line art, for the decoder."""
    input:
        unpack(get_inputs),
    output:
        samples="<job>/crops.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("embed_drawings"),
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
        "../scripts/embed_drawings.py"


rule teach:
    """Write distillation samples: tiles with a teacher's pseudo-labels, and the line art."""
    input:
        unpack(get_inputs),
    output:
        samples="<job>/crops.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("teach"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/teach.py"


rule distil:
    """Train a student: the decoder of `best`, the assistant, or `fast`."""
    input:
        unpack(get_inputs),
    output:
        weights="<job>/weights.safetensors",
        calibration="<job>/calibration.json",
        losses="<job>/losses.csv",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("distil"),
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
        "../scripts/distil.py"


rule detect:
    """Compute the contours of `fast` or the assistant, after and before NMS."""
    input:
        unpack(get_inputs),
    output:
        contours="<job>/contours.h5",
        strength="<job>/strength.h5",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("detect"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/detect.py"


rule regions:
    """Score a detector's region hierarchies by covering, PRI and VI."""
    input:
        unpack(get_inputs),
    output:
        scores="<job>/regions.json",
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("regions"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/regions.py"


rule collect_extensions:
    """Collect the weights, counts and examples from which the extensions' report is drawn."""
    input:
        unpack(get_inputs),
    output:
        source=directory("<job>/source"),
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("collect_extensions"),
    conda:
        CONDA_ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=get_mem_mb,
        runtime=get_runtime,
    params:
        job=get_job_params,
    script:
        "../scripts/collect_extensions.py"
