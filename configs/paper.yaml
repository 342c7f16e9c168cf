# ODPG as published: Stable Diffusion 1.5 and Swin-B. This project has neither trained nor shipped its weights.
# See docs/paper.md.
data: data/deepfashion
layout: deepfashion  # or fashiontryon, or own

pretrained:
  stable_diffusion: stable-diffusion-v1-5/stable-diffusion-v1-5  # a Hub name or a directory
  swin: swin_base_patch4_window12_384.ms_in22k_ft_in1k  # a timm model name or a safetensors file

model:
  output: picture
  height: 512
  width: 512
  photo_aspect: 0.6875  # DeepFashion's; FashionTryOn's is 0.75
  channels: 4
  draft_channels: 0  # 12 adds the draft as a condition
  patch: 1
  vae: {widths: [128, 256, 512, 512], layers: 2, norm_groups: 32, scaling: 0.18215}
  unet:
    widths: [320, 640, 1280, 1280]
    attention_levels: [0, 1, 2]
    layers: 2
    heads: 8
    norm_groups: 32
    input_kernel: 3
  swin:
    trained: {depths: [2, 2, 18, 2], heads: [4, 8, 16, 32], window: 16, drop_path: 0.2}
    channels: [128, 256, 512, 1024]
    picture_size: 256
    normalise: false
  garment: {tokens: 16, width: 768, blocks: 8, heads: 24}
  appearance: {widths: [64, 128, 256], blocks: 4, head_width: 32}
  pose: {patch: 4, levels: 3}
  diffusion:
    prediction: epsilon
    betas: scaled_linear
    spacing: leading
    steps: 50
    guidance: {pose: 2, full: 2}  # the published code's; `--guidance P,A,G` gives the paper's Eq. 6

training:
  steps: 30000  # the paper's 30 epochs are 30 × triplets ÷ 24 steps
  batch_size: 6  # the effective batch size is this × accumulation × GPUs; the paper's is 24
  accumulation: 4
  learning_rate: 1.0e-4
  warmup_steps: 1000
  warmup_start: 0.1
  adam_beta2: 0.999
  weight_decay: 0
  average_decay: 0.999
  condition_dropout: 0.2
  reconstruction: true
  unet: keys-and-values
  precision: auto  # bf16 on an A100; the paper's fp16 suits older GPUs
  gradient_checkpointing: true
  save_minutes: 30
  seed: 0
