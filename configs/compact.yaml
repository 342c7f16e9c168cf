# The shipped model: a small UNet that generates a light map for the draft (the unrefined frame). See docs/training.md.
data: prepared/compact  # written by `python -m pipelines.training.prepare_compact`

model:
  height: 256
  width: 192
  channels: 1  # the light map
  draft_channels: 18
  patch: 4
  unet:
    widths: [48, 48, 64, 96]
    attention_levels: [2, 3]
    layers: 1
    heads: 2
    norm_groups: 8
    input_kernel: 1
  swin:
    name: swin_tiny_patch4_window7_224.ms_in1k
    channels: [96, 192, 384, 768]
    picture_size: 224
    normalise: true
  garment: {tokens: 16, width: 64, blocks: 2, heads: 2}
  appearance: {widths: [32, 32], blocks: 1, head_width: 32}
  pose: {patch: 1, levels: 3}
  diffusion:
    prediction: sample
    betas: squaredcos_cap_v2
    spacing: trailing
    steps: 1

training:
  steps: 2400
  batch_size: 2
  optimiser: muon
  learning_rate: 2.0e-3
  warmup_steps: 40
  decay: linear
  decay_steps: 2400
  weight_decay: 0.05
  average_decay: 0.99
  condition_dropout: 0.1
  pure_noise: 0.85
  seed: 0
