# conda env create -f environment.yml && conda activate vex_nb && vex-nb demo
name: vex_nb
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - -c constraints.txt
      - -e .[all]
