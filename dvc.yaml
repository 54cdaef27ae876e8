# Snakemake decides which jobs run within a stage. DVC tracks copies of their outputs.
vars:
  - snakemake: PATH="$PATH:$DVC_ROOT/.venv/bin" snakemake --quiet rules host

stages:
  data:
    cmd: ${snakemake} --config preset=${preset} -- export_data
    always_changed: true # DVC cannot see PREDSEG_DATA, so this stage takes its digests
    params:
      - preset
    outs:
      - exports/${preset}/data: {persist: true}

  train:
    cmd: ${snakemake} --config preset=${preset} -- export_models
    deps:
      - exports/${preset}/data
      - predseg/data
      - predseg/io
      - predseg/ops
      - predseg/jit.py
      - predseg/model
      - predseg/training
      - workflow
    params:
      - architecture
      - crops
      - train
      - presets.${preset}
    outs:
      - exports/${preset}/models: {persist: true}

  score:
    cmd: ${snakemake} --config preset=${preset} -- export_scores
    deps:
      - exports/${preset}/data
      - exports/${preset}/models
      - predseg/data
      - predseg/detectors
      - predseg/io
      - predseg/ops
      - predseg/jit.py
      - predseg/model
      - predseg/scoring
      - predseg/spectral
      - workflow
    params:
      - calibrate
      - globalize
      - score
      - presets.${preset}
    outs:
      - exports/${preset}/scores: {persist: true}

  report:
    cmd: ${snakemake} --config preset=${preset} -- export_report publish
    deps:
      - exports/${preset}/data
      - exports/${preset}/scores
      - predseg
      - workflow
    params:
      - params.yaml: # the report records them all
    outs:
      - exports/${preset}/report: {persist: true}
      - exports/${preset}/losses.csv: {persist: true}
      - exports/${preset}/curves.csv: {persist: true}
      - exports/${preset}/table1.md: {cache: false, persist: true} # no clone has it, so a clone publishes
      - results/${preset}/table1.csv: {cache: false, persist: true}
      - results/${preset}/table1-proximity.csv: {cache: false, persist: true}
      - results/${preset}/provenance.json: {cache: false, persist: true}
    metrics:
      - exports/${preset}/metrics: {persist: true}

plots:
  - exports/${preset}/losses.csv:
      template: workflow/plot.json
      x: step
      y: loss
      title: Loss of the selected models
  - exports/${preset}/curves.csv:
      template: workflow/plot.json
      x: recall
      y: precision
      title: Precision and recall of the selected models
