# docs/reproduction.md lists which values come from the paper and which from this project.
# A preset's values override those outside `presets`. Define each value at only one level.
preset: demo

# For custom networks, factors, losses and benchmarks, sweeps, and pretrained models, see docs/own-ideas.md.

literal: false # true trains the whole grid with the overrides in studies.literal
contour_device: cpu # the device of connectivity and globalization
compile: null # whether training uses torch.compile; null: only for long jobs on a GPU
loader_workers: null # threads that prefetch batches; null: 4 with a GPU, 0 on a CPU
checkpoint_seconds: 60
max_minutes: 1440 # the longest time limit that a retried cluster job requests

crops:
  seed: 0
  size: 256

architecture:
  pixel: {stride: 2, padding: replicate, gamma: 0.5}
  linear: {stride: 3, padding: replicate, gamma: 0.7, window: 0.8}
  predseg1: {stride: 3, padding: replicate, gamma: 0.7, window: 0.7, layerwise: true}

train: # values under a network's name override `all`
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
  normals: ridge

calibrate:
  quantile: 0.97
  soft: true

score: # the evaluation on the test split
  thresholds: 99

studies: # each study is a separate target
  seeds: [1, 2] # in addition to the grid's seed
  neighbours: [28, 48, 80] # in addition to grid.neighbours
  val_images: 50 # images of the val split for the seed, neighbourhood and ablation studies
  val_thresholds: 30
  calibration_images: 4 # images of the train split
  literal: # the paper's text, without this project's departures; a preset may add `train`
    architecture:
      pixel: {stride: 1, gamma: 1}
      linear: {stride: 1, gamma: 1, window: null}
      predseg1: {gamma: 1, window: null, layerwise: false}
  multiscale:
    models: [predseg1-layer0]
    scales: [0.35, 0.5, 0.7, 1, 1.5, 2]
    texture_precision: 60
    hierarchy_power: 0.4
  ablations: # one with a list of values is a sweep
    literal pixel model: {models: [pixel], architecture: {stride: 1, gamma: 1}}
    long SGD: # 20 times the learning rates of the preset `paper`, for 1/20 of its steps
      models: [linear, predseg1-layer0, predseg1-layer1]
      train: {optimiser: sgd, rate: 0.02, field_rate: 0.2, schedule: constant, weight_decay: 0.0001, steps: 7700, batch: 2}
    no window: {models: [linear, predseg1-layer1], architecture: {window: null}}
    window 1: {models: [linear, predseg1-layer1], architecture: {window: 1}}
    layers learn jointly: {models: [predseg1-layer0, predseg1-layer1], architecture: {layerwise: false}}
    window 2: {models: [linear], architecture: {window: 2}}
    stride 1: {models: [pixel, linear], architecture: {stride: 1}}
    gamma 1: {models: [pixel, linear, predseg1-layer0], architecture: {gamma: 1}}
    zero padding: {models: [linear], architecture: {padding: constant}}
    whitening: {models: [linear], train: {whiten: true}}
    quantile per offset: {models: [pixel, linear, predseg1-layer0, predseg1-layer1], globalize: {quantile_per_offset: true}}
    48 neighbours and a quantile per offset: {models: [linear, predseg1-layer0], member: {neighbours: 48}, globalize: {quantile_per_offset: true}}
    unnormalised Laplacian: {models: [predseg1-layer0], globalize: {laplacian: unnormalised}}
    symmetric Laplacian: {models: [predseg1-layer0], globalize: {laplacian: symmetric}}
    8 eigenvectors: {models: [predseg1-layer0], globalize: {eigenvectors: 8}}
    32 eigenvectors: {models: [predseg1-layer0], globalize: {eigenvectors: 32}}
    equal eigenvector weights: {models: [predseg1-layer0], globalize: {eigenvalue_power: 0}}
    eigenvectors not rescaled: {models: [predseg1-layer0], globalize: {unit_range: false}}
    edge filter of 2 px: {models: [predseg1-layer0], globalize: {sigma: 2}}
    suppression along the filter's normal: {models: [pixel, predseg1-layer0], globalize: {normals: filter}}
    no suppression: {models: [predseg1-layer0], globalize: {suppress: false}}
    maps divided by their largest value: {models: [predseg1-layer0], calibrate: {quantile: 1, soft: false}}

extensions: # the target `extensions`; see docs/extensions.md
  rescale: {megapixels: 0.1544, smallest_side: 192}
  backbone:
    name: facebook/dinov2-with-registers-small
    revision: 0d9846e56b43a21fa46d7f3f5070f0506a5795a9
    enlarge: 2 # the scale factor of the input image
    components: 16
  field: {seed: 0, images: 64, steps: 300}
  best:
    stride: 3
    backbone: true
    weighted: true
    learned_field: true
    quantile: 0.6
    diffusion_steps: 8
    diffusion_sharpness: 2.5
    colour_share: 0.1
    floor: 0.001
  decoder:
    levels: [{channels: 16, blocks: 1}, {channels: 40, blocks: 2}, {channels: 80, blocks: 2}, {channels: 128, blocks: 3}]
    seed: 0
    patch: 224
    rate: 0.01
    weight_decay: 0.05
  teacher: {spectral_power: 0.35, decoder_power: 0.33} # the fusion that produces the pseudo-labels of fast
  assistant: {granularity: 0.5, weight: 0.55} # an earlier generation of fast, which adds fine edges to them
  # The fusion that produces best. closure: UCM reweighting. halo: false enables surround suppression.
  mix: {spectral_power: 0.35, decoder_power: 0.16, fast_power: 0.34, fast_granularity: 0.25, closure: true, halo: false, power: 0.55}
  calibrate: {quantile: 0.97, soft: true}
  # Distillation samples: `per_image` tiles of `size` px. least_share: a crop's minimum side, as a fraction of the tile's.
  # The presets add `drawings` (synthetic line art) and `collages` (copy-paste augmentation).
  lessons:
    sources: [photographs, train] # the train split is used without its annotations
    size: 320
    per_image: 2
    decoder: {power: 2, least_share: 0.6}
    fast: {power: 1, least_share: 0.6, quantile: 0.975}
  fast:
    levels: [{channels: 16, blocks: 1}, {channels: 40, blocks: 2}, {channels: 80, blocks: 2}, {channels: 128, blocks: 3}]
    seed: 0
    patch: 224
    rate: 0.01
    weight_decay: 0.05
  resources: {threads: 4, mem_mb: 4000, minutes: 120}
  ablations:
    backbone at the image's own size: {backbone: {enlarge: 1}}
    equal precisions for colour: {best: {learned_field: false}}
    no diffusion: {best: {diffusion_steps: 0}}
    diffusion blind to colour: {best: {diffusion_sharpness: 0}}
    no colour in the graph: {best: {colour_share: 0}}
    components not weighted: {best: {weighted: false}}
    components not weighted, students as they are: {best: {weighted: false}, mix: {}}
    no spectral contours: {mix: {spectral_power: 0, decoder_power: 0.27, fast_power: 0.58}}
    no decoder: {mix: {decoder_power: 0, fast_power: 0.5}}
    no fast: {mix: {spectral_power: 0.45, decoder_power: 0.4, fast_power: 0}}
    no closure: {mix: {closure: false}}
    halo left in: {mix: {halo: true}}

ownership: # the target `ownership`; see docs/ownership.md
  folders: {chairs: null, backgrounds: null, leaves: null, synscapes: null, faces: null}
  skip: []
  train: # values under a data set's name override `all`
    all: {seed: 0, weight_decay: 0.05}
  thresholds: 99
  photographs: # the models for natural images; they need BSDS500 and PREDSEG_DATA/figure-ground
    val: 10
    best:
      scales: [1, 1.35, 1.75]
      size: 22
      drawn: 240 # synthetic samples
      train: {seed: 0, steps: 800, batch: 4, patch: 20, rate: 0.006, weight_decay: 0.3}
      looks: [2.3, 1.75] # test-time scales; every second one is also flipped
    default:
      encoder: {name: timm/mobilenetv3_large_100.ra_in1k, revision: 96f46a1c52932f27492dff66c72378eb99b443a7}
      rescale: {count: 1600, megapixels: 0.1, smallest_side: 192}
      per_photograph: 2
      per_labelled: 6
      size: 256
      drawn: 500
      train: {seed: 0, steps: 6000, batch: 8, patch: 240, rate: 0.004, weight_decay: 0.1}
      looks: [1]
    resources: {threads: 4, mem_mb: 4000, minutes: 120}

presets:
  demo:
    device: cpu
    data: {photographs: samples, benchmark: scenes, require_paper_data: false}
    scenes: {seed: 0, height: 321, width: 481, train: 4, val: 4, test: 8}
    crops: {per_photograph: 16, max_photographs: null}
    grid: {networks: [pixel, linear, predseg1], neighbours: [20], noise: [0.1], losses: [position, factor]}
    train:
      all: {steps: 200, optimiser: adam, rate: 0.02, field_rate: 0.05, weight_decay: 1, schedule: cosine, whiten: false, repetitions: 2}
      pixel: {batch: 8, patch: 64}
      linear: {batch: 4, patch: 128}
      predseg1: {batch: 4, patch: 128}
    select: {images: null, thresholds: 20}
    studies:
      literal:
        train:
          all: {optimiser: sgd, field_rate: 0.2}
          linear: {steps: 600, batch: 24, patch: 26, rate: 0.05, weight_decay: 0.02}
          predseg1: {rate: 0.01, weight_decay: 0.05}
    extensions:
      rescale: {count: 400}
      lessons: {decoder: {drawings: 8}, fast: {drawings: 16, collages: 50}}
      decoder: {steps: 50, batch: 4}
      assistant: {steps: 100}
      fast: {steps: 200, batch: 4}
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
    resources: # per training job
      pixel: {threads: 1, mem_mb: 2000, minutes: 20}
      linear: {threads: 1, mem_mb: 2000, minutes: 30}
      predseg1: {threads: 1, mem_mb: 2000, minutes: 30}

  cpu: &cpu
    device: cpu
    data: {photographs: val2017, benchmark: BSDS500, require_paper_data: false}
    crops: {per_photograph: 2, max_photographs: 1600}
    grid: {networks: [pixel, linear, predseg1], neighbours: [4, 8, 12, 20], noise: [0, 0.1, 0.2], losses: [position, factor]}
    train:
      all: {optimiser: adam, field_rate: 0.05, schedule: cosine, whiten: false, repetitions: 2}
      pixel: {steps: 300, batch: 2, patch: 256, rate: 0.02, weight_decay: 0}
      linear: {steps: 600, batch: 4, patch: 128, rate: 0.02, weight_decay: 1}
      predseg1: {steps: 1000, batch: 4, patch: 128, rate: 0.03, weight_decay: 0}
    select: {images: 50, thresholds: 30}
    studies:
      literal:
        train:
          all: {optimiser: sgd}
          pixel: {field_rate: 0.2}
          linear: {steps: 2500, batch: 24, patch: 26, rate: 0.05, field_rate: 0.2, weight_decay: 0.005}
          predseg1: {steps: 1200, batch: 8, patch: 96, rate: 0.005, field_rate: 0.1, weight_decay: 0.05}
    extensions:
      rescale: {count: 400}
      lessons: {decoder: {drawings: 80}, fast: {drawings: 240, collages: 2000}}
      decoder: {steps: 4500, batch: 4}
      assistant: {steps: 4000}
      fast: {steps: 12000, batch: 4}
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

  gpu: # cpu on one GPU, with longer distillation on all its images
    <<: *cpu
    device: cuda
    extensions: &gpu_extensions
      rescale: {count: 1600}
      lessons: {decoder: {drawings: 240}, fast: {drawings: 700, collages: 4000}}
      decoder: {steps: 2500, batch: 48}
      assistant: {steps: 2000}
      fast: {steps: 7500, batch: 64}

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
    extensions: *gpu_extensions
    ownership: # the data set sizes are the supplement's; the training settings are this project's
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
