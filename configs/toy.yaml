# The paper's method at 64×64 pixels, on synthetic people: no VAE, no draft, all weights trained. See docs/paper.md.
layout: synthetic

model:
  output: picture
  height: 64
  width: 64
  channels: 3
  draft_channels: 0
  patch: 4
  unet:
    widths: [48, 48]
    attention_levels: [1]
    layers: 1
    heads: 4
    norm_groups: 4
    input_kernel: 1
  swin:
    trained: {depths: [1, 1, 1, 1], heads: [1, 1, 2, 4], window: 4, drop_path: 0}
    channels: [16, 32, 64, 128]
    picture_size: 32
    normalise: true
  garment: {tokens: 16, width: 48, blocks: 1, heads: 2, query_spread: 1}
  # Without the gray mask, as in the paper, the model learns to copy the top's color partly from the person image.
  appearance: {widths: [32], blocks: 1, head_width: 32, grey_mask: true}
  pose: {patch: 2, levels: 2}
  diffusion:
    prediction: sample
    betas: squaredcos_cap_v2
    spacing: trailing
    steps: 5

training:
  steps: 3000
  batch_size: 4
  optimiser: muon
  learning_rate: 3.0e-3
  warmup_steps: 50
  decay: linear
  decay_steps: 3000
  weight_decay: 0
  average_decay: 0.99
  condition_dropout: 0.2
  seed: 0
