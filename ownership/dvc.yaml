# Apart from the paper's stages, so that a plain `dvc repro` leaves it out.
vars:
  - ../params.yaml:preset

stages:
  ownership:
    wdir: ..
    cmd: PATH="$PATH:$DVC_ROOT/.venv/bin" snakemake --quiet rules host --config preset=${preset} -- ownership
    deps:
      - exports/${preset}/data
      - predseg
      - workflow
    params:
      - params.yaml:
    outs: # Git keeps them. A cached one would make `dvc pull` fail until this stage has run.
      - results/${preset}/ownership/source: {cache: false, persist: true}
      - results/${preset}/ownership.csv: {cache: false, persist: true}
