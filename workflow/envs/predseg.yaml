# For `snakemake --software-deployment-method conda`, or `conda env create -n predseg -f` this file.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - --requirement ../../requirements.txt
      - --editable ../..
