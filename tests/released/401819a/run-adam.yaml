model:
  appearance:
    blocks: 1
    head_width: 4
    widths:
    - 4
  channels: 1
  diffusion:
    betas: squaredcos_cap_v2
    prediction: sample
    spacing: trailing
    steps: 2
  draft_channels: 12
  garment:
    blocks: 1
    heads: 2
    tokens: 4
    width: 4
  height: 64
  patch: 4
  pose:
    levels: 2
    patch: 1
  swin:
    channels:
    - 96
    - 192
    - 384
    - 768
    name: swin_tiny_patch4_window7_224.ms_in1k
    normalise: true
    picture_size: 64
  unet:
    attention_levels:
    - 1
    heads: 2
    input_kernel: 1
    layers: 1
    norm_groups: 4
    widths:
    - 8
    - 8
  width: 48
training:
  average_decay: 0.5
  batch_size: 2
  condition_dropout: 0.2
  learning_rate: 0.005
  optimiser: adam
  precision: fp32
  seed: 0
  steps: 4
  warmup_steps: 3
  weight_decay: 0.01
