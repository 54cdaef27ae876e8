# docs/reproduction.md says which values are the paper's and which are this project's.
# A preset's values override those outside `presets`. As shipped, no value stands in both places.
preset: demo

contour_device: cpu # for connectivity and globalization
checkpoint_seconds: 60

crops:
  seed: 0
  size: 256

architecture:
  pixel: {stride: 1, padding: replicate, gamma: 0.5}
  linear: {stride: 1, padding: replicate, gamma: 1}
  predseg1: {stride: 3, padding: replicate, gamma: 0.5}

train: # a network's own values override `all`
  all: {seed: 0, momentum: 0.9, negatives: 10}

globalize:
  quantile: 0.3
  quantile_per_offset: false
  floor: 0.01
  laplacian: generalised
  eigenvectors: 16
  eigenvalue_power: 0.5
  unit_range: true
  sigma: 1.0
  orientations: 8
  suppress: true

calibrate:
  quantile: 0.97
  soft: true

score: # on the test split
  thresholds: 99

studies: # each has its own target
  seeds: [1, 2] # besides the grid's
  val_images: 34 # for seeds and ablations
  val_thresholds: 30
  calibration_images: 4 # of the train split
  ablations:
    gamma 1: {models: [pixel, predseg1-layer0], architecture: {gamma: 1}}
    gamma 0.5: {models: [linear], architecture: {gamma: 0.5}}
    zero padding: {models: [linear, predseg1-layer1], architecture: {padding: constant}}
    stride 1: {models: [predseg1-layer0, predseg1-layer1], architecture: {stride: 1}, train: {patch: 64}}
    stride 2: {models: [pixel], architecture: {stride: 2}}
    stride 5: {models: [linear], architecture: {stride: 5}, train: {patch: 192, batch: 4}}
    no whitening: {models: [linear], train: {whiten: false}}
    no weight decay: {models: [linear], train: {weight_decay: 0}}
    SGD: {models: [linear, predseg1-layer0], train: {optimiser: sgd, rate: 0.001, field_rate: 0.01, weight_decay: 0.0001, schedule: constant, whiten: false}}
    2000 steps: {models: [linear, predseg1-layer0], train: {steps: 2000}}
    quantile per offset: {models: [linear, predseg1-layer0, predseg1-layer1], globalize: {quantile_per_offset: true}}
    unnormalised Laplacian: {models: [linear, predseg1-layer0], globalize: {laplacian: unnormalised}}
    symmetric Laplacian: {models: [predseg1-layer0, predseg1-layer1], globalize: {laplacian: symmetric}}
    8 eigenvectors: {models: [pixel, predseg1-layer0], globalize: {eigenvectors: 8}}
    32 eigenvectors: {models: [predseg1-layer0], globalize: {eigenvectors: 32}}
    equal eigenvector weights: {models: [predseg1-layer0], globalize: {eigenvalue_power: 0}}
    eigenvectors not rescaled: {models: [predseg1-layer0], globalize: {unit_range: false}}
    edge filter of 2 px: {models: [predseg1-layer0, predseg1-layer1], globalize: {sigma: 2}}
    no suppression: {models: [predseg1-layer0], globalize: {suppress: false}}
    maps scaled linearly: {models: [pixel, linear, predseg1-layer0, predseg1-layer1], calibrate: {quantile: 1, soft: false}}

extensions: # the target `extensions`; see docs/extensions.md
  rescale: {count: 400, megapixels: 0.1544, smallest_side: 256}
  backbone:
    name: facebook/dinov2-with-registers-small
    revision: 0d9846e56b43a21fa46d7f3f5070f0506a5795a9
    enlarge: 2
    components: 16
  field: {seed: 0, images: 64, steps: 300}
  best:
    stride: 3
    backbone: true
    learned_field: true
    quantile: 0.6
    diffusion_steps: 8
    diffusion_sharpness: 2.5
    colour_share: 0.1
    floor: 0.001
    spectral_power: 1
    feature_power: 0.3
    colour_power: 0.1
  calibrate: {quantile: 0.97, soft: true}
  lessons: {sources: [photographs, train], size: 216, per_image: 8} # train without its annotations
  fast:
    levels: [{channels: 16, blocks: 1}, {channels: 40, blocks: 2}, {channels: 80, blocks: 2}, {channels: 128, blocks: 3}]
    seed: 0
    batch: 4
    patch: 192
    rate: 0.01
    weight_decay: 0.05
  resources: {threads: 4, mem_mb: 4000, minutes: 120}
  ablations:
    backbone at the image's own size: {backbone: {enlarge: 1}}
    equal precisions for colour: {best: {learned_field: false}}
    no diffusion: {best: {diffusion_steps: 0}}
    diffusion blind to colour: {best: {diffusion_sharpness: 0}}
    no colour in the graph: {best: {colour_share: 0}}
    no globalization: {best: {spectral_power: 0, feature_power: 1}}
    no feature gradient: {best: {feature_power: 0}}
    no colour gradient: {best: {colour_power: 0}}

ownership: # the target `ownership`; see docs/ownership.md
  folders: {chairs: null, backgrounds: null, leaves: null, synscapes: null, faces: null}
  skip: []
  train: # a data set's own values override `all`
    all: {seed: 0, weight_decay: 0.05}
  thresholds: 99

presets:
  demo:
    device: cpu
    data: {photographs: samples, benchmark: scenes, require_paper_data: false}
    scenes: {seed: 0, height: 321, width: 481, train: 4, val: 4, test: 8}
    crops: {per_photograph: 16, max_photographs: null}
    grid: {networks: [pixel, linear, predseg1], neighbours: [20], noise: [0.1], losses: [position, factor]}
    train:
      all: {steps: 200, optimiser: adam, rate: 0.02, field_rate: 0.05, weight_decay: 1, schedule: cosine, repetitions: 2}
      pixel: {batch: 8, patch: 64, whiten: false}
      linear: {batch: 8, patch: 64, whiten: true}
      predseg1: {batch: 4, patch: 128, whiten: false}
    select: {images: null, thresholds: 20}
    extensions:
      fast: {steps: 300}
    ownership:
      scenes:
        chairs: {height: 128, width: 256, train: 400, val: 10, test: 20}
        leaves: {height: 192, width: 192, train: 400, val: 10, test: 20}
        mixed: {height: 128, width: 256, train: 400, val: 10, test: 20}
        synscapes: {height: 704, width: 896, test_width: 1408, train: 20, val: 5, test: 5}
        faces: {height: 512, width: 512, train: 100, val: 10, test: 20}
      train:
        all:
          levels: [{channels: 16, blocks: 1}, {channels: 32, blocks: 1}, {channels: 64, blocks: 2}, {channels: 96, blocks: 2}]
          steps: 300
          batch: 4
          patch: 128
          rate: 0.01
      resources: {threads: 1, mem_mb: 3000, minutes: 60}
    resources: # of one training job
      pixel: {threads: 1, mem_mb: 2000, minutes: 20}
      linear: {threads: 1, mem_mb: 2000, minutes: 30}
      predseg1: {threads: 1, mem_mb: 2000, minutes: 30}

  cpu:
    device: cpu
    data: {photographs: val2017, benchmark: BSDS500, require_paper_data: false}
    crops: {per_photograph: 4, max_photographs: 400}
    grid: {networks: [pixel, linear, predseg1], neighbours: [4, 8, 12, 20], noise: [0, 0.1, 0.2], losses: [position, factor]}
    train:
      all: {optimiser: adam, field_rate: 0.05, weight_decay: 1, schedule: cosine, repetitions: 2}
      pixel: {steps: 300, batch: 8, patch: 64, rate: 0.02, whiten: false}
      linear: {steps: 500, batch: 8, patch: 64, rate: 0.02, whiten: true}
      predseg1: {steps: 600, batch: 4, patch: 128, rate: 0.03, whiten: false}
    select: {images: 24, thresholds: 20}
    extensions:
      fast: {steps: 26000}
    ownership:
      scenes:
        chairs: {height: 128, width: 256, train: 4000, val: 50, test: 200}
        leaves: {height: 192, width: 192, train: 3000, val: 50, test: 200}
        mixed: {height: 128, width: 256, train: 4000, val: 50, test: 200}
        synscapes: {height: 704, width: 896, test_width: 1408, train: 200, val: 10, test: 50}
        faces: {height: 512, width: 512, train: 1000, val: 50, test: 200}
      train:
        all:
          levels: [{channels: 16, blocks: 1}, {channels: 32, blocks: 1}, {channels: 64, blocks: 2}, {channels: 96, blocks: 2}]
          steps: 5000
          batch: 4
          patch: 128
          rate: 0.01
      resources: {threads: 1, mem_mb: 3000, minutes: 60}
    resources:
      pixel: {threads: 1, mem_mb: 2000, minutes: 20}
      linear: {threads: 1, mem_mb: 2000, minutes: 30}
      predseg1: {threads: 1, mem_mb: 2000, minutes: 30}

  paper:
    device: cuda
    data: {photographs: unlabeled2017, benchmark: BSDS500, require_paper_data: true}
    crops: {per_photograph: 1, max_photographs: null}
    grid: {networks: [pixel, linear, predseg1], neighbours: [4, 8, 12, 20], noise: [0, 0.1, 0.2], losses: [position, factor]}
    train: # about 10 epochs
      all: {steps: 154000, batch: 8, patch: 256, optimiser: sgd, rate: 0.001, field_rate: 0.01, weight_decay: 0.0001, schedule: constant, whiten: false}
      pixel: {repetitions: 5}
      linear: {repetitions: 10}
      predseg1: {repetitions: 10}
    select: {images: null, thresholds: 99}
    extensions:
      fast: {steps: 26000}
    ownership: # the supplement's sizes; the training is this project's
      scenes:
        chairs: {height: 512, width: 1024, train: 10000, val: 1000, test: 1000}
        leaves: {height: 512, width: 512, train: 5000, val: 500, test: 500}
        mixed: {height: 512, width: 1024, train: 10000, val: 1000, test: 1000}
        synscapes: {height: 704, width: 896, test_width: 1408, train: 15000, val: 1000, test: 4000}
        faces: {height: 512, width: 512, train: 25000, val: 2500, test: 2500}
      train:
        all:
          levels: [{channels: 32, blocks: 1}, {channels: 64, blocks: 2}, {channels: 128, blocks: 2}, {channels: 192, blocks: 2}, {channels: 256, blocks: 2}, {channels: 256, blocks: 2}]
          steps: 50000
          batch: 8
          patch: 512
          rate: 0.003
      resources: {threads: 8, mem_mb: 24000, minutes: 720}
    resources:
      pixel: {threads: 4, mem_mb: 8000, minutes: 360}
      linear: {threads: 4, mem_mb: 12000, minutes: 720}
      predseg1: {threads: 4, mem_mb: 12000, minutes: 720}
